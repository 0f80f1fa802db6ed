// A block FIR filter in Q15.
#include "kernel.h"

KERNEL void kernel(const int16_t *restrict x, const int16_t *restrict h, int16_t *restrict y, int samples, int taps) {
    for (int n = 0; n < samples; n++) {
        int32_t sum = 0;
        for (int k = 0; k < taps; k++) sum += x[n + k] * h[k];
        y[n] = sum >> 15;
    }
}

static int16_t x[320], h[64], y[256];

static void run(void) {
    FILL(x, 12);
    FILL(h, 12);
    kernel(x, h, y, 256, 64);
    DIGEST(y);
}
