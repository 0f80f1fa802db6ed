/* Shared by the examples that have a fix. `PROGRAM` is slow, `PROGRAM fixed` is not, and both print the same. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Keeps a function under its own name, and as it is written: neither vectorised nor rid of its branches. */
#define AS_WRITTEN __attribute__((noipa, optimize("no-tree-vectorize", "no-if-conversion", "no-if-conversion2")))

static inline bool asked_for(const char *version, int argc, char **argv) {
    return argc > 1 && strcmp(argv[1], version) == 0;
}

/* A linear congruential generator: the same numbers on every run. */
static inline uint32_t random_below(uint32_t limit) {
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * limit >> 32;
}

/* The numbers below `count`, in order or shuffled. */
static inline void arrange(uint32_t *numbers, uint32_t count, bool shuffled) {
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = shuffled ? random_below(i + 1) : i;
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
}
