// Overflows the instruction cache: a cipher of 256 distinct rounds, called in a keyed order.
#include "bench.h"

typedef struct {
    uint32_t left, right;
} Block;

static inline __attribute__((always_inline)) uint32_t scramble(uint32_t x, uint32_t round) {
    x += 0x9e3779b9u * (round + 1);
    x ^= x >> (3 + round % 11);
    if ((x & 15) == round % 16) {
        x = (x << 7 | x >> 25) + 0x85ebca6bu * round;
        x ^= (x >> 9) + 0x27d4eb2fu * round;
    }
    x += x << (2 + round % 7);
    x ^= 0xc2b2ae35u * (round + 3);
    if (round % 3 == 0) {
        for (uint32_t i = 0; i < 3 + round % 4; i++) x += (x >> 5) ^ (i + round);
    }
    x -= x >> (5 + round % 13);
    return x ^ x << (1 + round % 5);
}

// Each round is its own inverse, so the reverse order decrypts.
#define DEFINE(n)                                    \
    static void round_##n(Block *block) {            \
        if (0x##n % 2) {                             \
            block->left ^= scramble(block->right, 0x##n); \
        } else {                                     \
            block->right ^= scramble(block->left, 0x##n); \
        }                                            \
    }
#define NAME(n) round_##n,
#define SIXTEEN(F, h) \
    F(h##0) F(h##1) F(h##2) F(h##3) F(h##4) F(h##5) F(h##6) F(h##7) \
    F(h##8) F(h##9) F(h##a) F(h##b) F(h##c) F(h##d) F(h##e) F(h##f)
#define ALL(F) \
    SIXTEEN(F, 0) SIXTEEN(F, 1) SIXTEEN(F, 2) SIXTEEN(F, 3) SIXTEEN(F, 4) SIXTEEN(F, 5) \
    SIXTEEN(F, 6) SIXTEEN(F, 7) SIXTEEN(F, 8) SIXTEEN(F, 9) SIXTEEN(F, a) SIXTEEN(F, b) \
    SIXTEEN(F, c) SIXTEEN(F, d) SIXTEEN(F, e) SIXTEEN(F, f)

ALL(DEFINE)
static void (*const rounds[])(Block *) = {ALL(NAME)};
static uint8_t key[600];

int main(void) {
    for (unsigned i = 0; i < COUNT(key); i++) key[i] = next_random();
    for (int message = 0; message < 5; message++) {
        Block plain = {next_random(), next_random()}, block = plain;
        for (unsigned i = 0; i < COUNT(key); i++) rounds[key[i]](&block);
        CHECK(block.left != plain.left);
        for (unsigned i = COUNT(key); i-- > 0;) rounds[key[i]](&block);
        CHECK(block.left == plain.left && block.right == plain.right);
    }
    return 0;
}
