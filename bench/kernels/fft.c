// The butterflies of a radix-2 FFT in Q15, scaled at each stage.
#include "kernel.h"

KERNEL void kernel(int16_t *restrict re, int16_t *restrict im, const int16_t *restrict cosine,
                   const int16_t *restrict sine, int points) {
    for (int half = 1, step = points / 2; half < points; half *= 2, step /= 2)
        for (int k = 0; k < half; k++) {
            int wr = cosine[k * step], wi = sine[k * step];
            for (int top = k; top < points; top += 2 * half) {
                int low = top + half;
                int tr = (wr * re[low] - wi * im[low]) >> 15, ti = (wr * im[low] + wi * re[low]) >> 15;
                int ar = re[top], ai = im[top];
                re[low] = (ar - tr) >> 1, im[low] = (ai - ti) >> 1;
                re[top] = (ar + tr) >> 1, im[top] = (ai + ti) >> 1;
            }
        }
}

static int16_t re[512], im[512], cosine[256], sine[256];

static void run(void) {
    FILL(re, 14);
    FILL(im, 14);
    FILL(cosine, 15);
    FILL(sine, 15);
    kernel(re, im, cosine, sine, 512);
    DIGEST(re);
    DIGEST(im);
}
