// The 8 by 8 DCT of many blocks, by rows and then columns, split into even and odd halves.
#include "kernel.h"

enum { C1 = 4017, C2 = 3784, C3 = 3406, C4 = 2896, C5 = 2276, C6 = 1567, C7 = 799 };

static inline __attribute__((always_inline)) void transform(const int16_t *restrict in, int16_t *restrict out) {
    for (int row = 0; row < 8; row++, in += 8, out++) {
        int s0 = in[0] + in[7], s1 = in[1] + in[6], s2 = in[2] + in[5], s3 = in[3] + in[4];
        int d0 = in[0] - in[7], d1 = in[1] - in[6], d2 = in[2] - in[5], d3 = in[3] - in[4];
        out[0] = C4 * (s0 + s3 + s1 + s2) >> 13;
        out[32] = C4 * (s0 + s3 - s1 - s2) >> 13;
        out[16] = (C2 * (s0 - s3) + C6 * (s1 - s2)) >> 13;
        out[48] = (C6 * (s0 - s3) - C2 * (s1 - s2)) >> 13;
        out[8] = (C1 * d0 + C3 * d1 + C5 * d2 + C7 * d3) >> 13;
        out[24] = (C3 * d0 - C7 * d1 - C1 * d2 - C5 * d3) >> 13;
        out[40] = (C5 * d0 - C1 * d1 + C7 * d2 + C3 * d3) >> 13;
        out[56] = (C7 * d0 - C5 * d1 + C3 * d2 - C1 * d3) >> 13;
    }
}

KERNEL void kernel(int16_t *restrict pixels, int16_t *restrict turned, int blocks) {
    for (int block = 0; block < blocks; block++, pixels += 64) {
        transform(pixels, turned);
        transform(turned, pixels);
    }
}

static int16_t pixels[64 * 32], turned[64];

static void run(void) {
    FILL(pixels, 9);
    kernel(pixels, turned, 32);
    DIGEST(pixels);
}
