// Pixels from red, green and blue to luminance and two colour differences.
#include "../kernel.h"

KERNEL void kernel(const uint8_t *restrict rgb, uint8_t *restrict y, uint8_t *restrict u, uint8_t *restrict v,
                   int pixels) {
    for (int at = 0; at < pixels; at++, rgb += 3) {
        int r = rgb[0], g = rgb[1], b = rgb[2];
        y[at] = (77 * r + 150 * g + 29 * b + 128) >> 8;
        u[at] = ((-43 * r - 84 * g + 127 * b + 128) >> 8) + 128;
        v[at] = ((127 * r - 106 * g - 21 * b + 128) >> 8) + 128;
    }
}

static uint8_t rgb[3 * 2000], y[2000], u[2000], v[2000];

static void run(void) {
    FILL(rgb, 8);
    kernel(rgb, y, u, v, 2000);
    DIGEST(y);
    DIGEST(u);
    DIGEST(v);
}
