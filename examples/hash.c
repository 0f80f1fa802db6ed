/* A long dependence chain: a polynomial hash multiplies once for each byte, and each product waits for the last.
   The fix takes four bytes a step, with only one of their products on the chain. */
#include "example.h"

enum { LENGTH = 1 << 14, ROUNDS = 2048 };
static const uint32_t BASE = 16777619;
static uint8_t text[LENGTH];

AS_WRITTEN static uint32_t hash_by_ones(uint32_t hash) {
    for (size_t i = 0; i < LENGTH; i++)
        hash = hash * BASE + text[i];
    return hash;
}

AS_WRITTEN static uint32_t hash_by_fours(uint32_t hash) {
    const uint32_t square = BASE * BASE, cube = square * BASE, fourth = cube * BASE;
    for (size_t i = 0; i < LENGTH; i += 4)
        hash = hash * fourth + (text[i] * cube + text[i + 1] * square + text[i + 2] * BASE + text[i + 3]);
    return hash;
}

int main(int argc, char **argv) {
    bool fixed = asked_for("fixed", argc, argv);
    for (size_t i = 0; i < LENGTH; i++) text[i] = random_below(256);
    uint32_t hash = 0;
    for (int round = 0; round < ROUNDS; round++) hash = fixed ? hash_by_fours(hash) : hash_by_ones(hash);
    printf("%08x\n", hash);
}
