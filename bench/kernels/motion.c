// A full search for the 16 by 16 block with the least sum of absolute differences.
#include "kernel.h"

KERNEL int kernel(const uint8_t *block, const uint8_t *frame, int stride, int range) {
    int least = INT32_MAX, best = 0;
    for (int dy = 0; dy < range; dy++)
        for (int dx = 0; dx < range; dx++) {
            int sum = 0;
            for (int y = 0; y < 16; y++)
                for (int x = 0; x < 16; x++) {
                    int difference = block[16 * y + x] - frame[(dy + y) * stride + dx + x];
                    sum += difference < 0 ? -difference : difference;
                }
            if (sum < least) least = sum, best = dy * range + dx;
        }
    return best;
}

static uint8_t block[256], frame[32 * 32];

static void run(void) {
    FILL(block, 8);
    FILL(frame, 8);
    digest = kernel(block, frame, 32, 9);
}
