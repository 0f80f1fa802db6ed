// The rounds of a stream cipher that adds, rotates and mixes sixteen words.
#include "../kernel.h"

#define MIX(a, b, d, by) (x[a] += x[b], x[d] ^= x[a], x[d] = x[d] << by | x[d] >> (32 - by))
#define QUARTER(a, b, c, d) (MIX(a, b, d, 16), MIX(c, d, b, 12), MIX(a, b, d, 8), MIX(c, d, b, 7))

KERNEL void kernel(uint32_t *x, int blocks, int rounds) {
    for (int block = 0; block < blocks; block++, x += 16)
        for (int round = 0; round < rounds; round += 2) {
            QUARTER(0, 4, 8, 12), QUARTER(1, 5, 9, 13), QUARTER(2, 6, 10, 14), QUARTER(3, 7, 11, 15);
            QUARTER(0, 5, 10, 15), QUARTER(1, 6, 11, 12), QUARTER(2, 7, 8, 13), QUARTER(3, 4, 9, 14);
        }
}

static uint32_t words[16 * 40];

static void run(void) {
    FILL(words, 32);
    kernel(words, 40, 20);
    DIGEST(words);
}
