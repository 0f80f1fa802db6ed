// An adaptive filter: least mean squares in fixed point.
#include "../kernel.h"

KERNEL void kernel(const int16_t *restrict x, const int16_t *restrict wanted, int32_t *restrict weights, int samples,
                   int taps) {
    for (int n = 0; n < samples; n++) {
        int32_t sum = 0;
        for (int k = 0; k < taps; k++) sum += weights[k] * x[n + k];
        int32_t error = wanted[n] - (sum >> 12);
        for (int k = 0; k < taps; k++) weights[k] += error * x[n + k] >> 14;
    }
}

static int16_t x[256], wanted[200];
static int32_t weights[40];

static void run(void) {
    FILL(x, 10);
    FILL(wanted, 10);
    kernel(x, wanted, weights, 200, 40);
    DIGEST(weights);
}
