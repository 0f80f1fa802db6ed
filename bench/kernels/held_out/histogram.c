// Histogram equalisation of an image.
#include "../kernel.h"

KERNEL void kernel(uint8_t *restrict pixels, uint32_t *restrict counts, int size, int shift) {
    for (int at = 0; at < size; at++) counts[pixels[at]]++;
    for (int level = 1; level < 256; level++) counts[level] += counts[level - 1];
    for (int at = 0; at < size; at++) pixels[at] = (counts[pixels[at]] - 1) >> shift;
}

static uint8_t pixels[4096];
static uint32_t counts[256];

static void run(void) {
    FILL(pixels, 7);
    kernel(pixels, counts, 4096, 4);
    DIGEST(pixels);
}
