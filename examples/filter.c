/* Mispredicted branches: keeping half of some random numbers. The fix stores each, and advances by 0 or 1. */
#include "example.h"

enum { COUNT = 1 << 18, ROUNDS = 32 };
static uint8_t samples[COUNT], kept[COUNT];

AS_WRITTEN static size_t keep_by_branching(uint8_t least) {
    size_t length = 0;
    for (size_t i = 0; i < COUNT; i++)
        if (samples[i] >= least)
            kept[length++] = samples[i];
    return length;
}

AS_WRITTEN static size_t keep_by_counting(uint8_t least) {
    size_t length = 0;
    for (size_t i = 0; i < COUNT; i++) {
        uint8_t sample = samples[i];
        kept[length] = sample;
        length += sample >= least;
    }
    return length;
}

int main(int argc, char **argv) {
    bool fixed = asked_for("fixed", argc, argv);
    for (size_t i = 0; i < COUNT; i++) samples[i] = random_below(256);
    size_t total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t length = (fixed ? keep_by_counting : keep_by_branching)(112 + round);
        total += length + kept[length - 1];
    }
    printf("%zu\n", total);
}
