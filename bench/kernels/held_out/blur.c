// A 3 by 3 convolution of an image, clipped to a byte.
#include "../kernel.h"

KERNEL void kernel(const uint8_t *restrict in, const int8_t *restrict weights, uint8_t *restrict out, int width,
                   int height) {
    for (int y = 1; y < height - 1; y++)
        for (int x = 1; x < width - 1; x++) {
            int sum = 0;
            for (int dy = 0; dy < 3; dy++)
                for (int dx = 0; dx < 3; dx++) sum += weights[3 * dy + dx] * in[(y + dy - 1) * width + x + dx - 1];
            sum >>= 4;
            out[y * width + x] = sum < 0 ? 0 : sum > 255 ? 255 : sum;
        }
}

static uint8_t in[64 * 40], out[64 * 40];
static int8_t weights[9];

static void run(void) {
    FILL(in, 8);
    FILL(weights, 4);
    kernel(in, weights, out, 64, 40);
    DIGEST(out);
}
