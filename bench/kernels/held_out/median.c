// A running median, by an insertion sort of each window.
#include "../kernel.h"

KERNEL void kernel(const int16_t *restrict in, int16_t *restrict sorted, int16_t *restrict out, int samples,
                   int window) {
    for (int n = 0; n < samples; n++) {
        for (int next = 0; next < window; next++) {
            int value = in[n + next], at = next;
            for (; at > 0 && sorted[at - 1] > value; at--) sorted[at] = sorted[at - 1];
            sorted[at] = value;
        }
        out[n] = sorted[window / 2];
    }
}

static int16_t in[220], sorted[11], out[200];

static void run(void) {
    FILL(in, 14);
    kernel(in, sorted, out, 200, 11);
    DIGEST(out);
}
