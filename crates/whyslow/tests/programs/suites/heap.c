/* Each function allocates in a way of its own. */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <whyslow_regions.h>

#include "spin.h"

#define FUNCTION __attribute__((noipa))

static void *volatile kept[64];
static volatile size_t huge = SIZE_MAX / 2;
volatile char table[1 << 18];

FUNCTION void brief(void) {
    for (int round = 0; round < 100; round++) {
        kept[0] = malloc(24);
        free(kept[0]);
    }
}

FUNCTION void lasting(void) {
    for (int round = 0; round < 10; round++) {
        kept[0] = calloc(5, 10);
        spin(5000);
        free(kept[0]);
    }
}

FUNCTION void growing(void) {
    kept[1] = malloc(100);
    spin(5000);
}

FUNCTION void resizing(void) {
    for (size_t size = 200; size <= 25600; size *= 2) kept[1] = realloc(kept[1], size);
    kept[1] = realloc(kept[1], 1000);
}

FUNCTION void aligned(void) {
    void *block;
    if (posix_memalign(&block, 256, 300) == 0) kept[2] = block;
    kept[3] = memalign(64, 640);
    spin(5000);
}

FUNCTION void failing(void) {
    kept[4] = malloc(huge);
    free(kept[4]);
}

FUNCTION void large(void) {
    kept[5] = malloc(1 << 18);
    spin(5000);
}

FUNCTION long sweep(volatile char *bytes, int rounds) {
    long sum = 0;
    for (int round = 0; round < rounds; round++)
        for (int at = 0; at < 1 << 18; at += 64) sum += bytes[at];
    return sum;
}

int main(void) {
    brief();
    WHYSLOW_BEGIN("small");
    lasting();
    WHYSLOW_END("small");
    growing();
    resizing();
    aligned();
    failing();
    large();
    WHYSLOW_BEGIN("sweeps");
    sweep(kept[5], 3);
    sweep(table, 5);
    WHYSLOW_END("sweeps");
    free(kept[5]);
    return 0;
}
