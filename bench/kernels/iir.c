// A cascade of biquads in direct form I, a section at a time.
#include "kernel.h"

KERNEL void kernel(int32_t *restrict signal, const int16_t *restrict c, int32_t *restrict z, int samples, int sections) {
    for (int s = 0; s < sections; s++, c += 5, z += 4) {
        int32_t x1 = z[0], x2 = z[1], y1 = z[2], y2 = z[3];
        for (int n = 0; n < samples; n++) {
            int32_t x = signal[n];
            int32_t y = (c[0] * x + c[1] * x1 + c[2] * x2 - c[3] * y1 - c[4] * y2) >> 14;
            x2 = x1, x1 = x, y2 = y1, y1 = y;
            signal[n] = y;
        }
        z[0] = x1, z[1] = x2, z[2] = y1, z[3] = y2;
    }
}

static int32_t signal[512], z[24];
static int16_t c[30];

static void run(void) {
    FILL(signal, 14);
    FILL(c, 14);
    kernel(signal, c, z, 512, 6);
    DIGEST(signal);
}
