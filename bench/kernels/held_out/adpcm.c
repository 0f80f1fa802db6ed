// Adaptive differential coding of speech into four bits a sample.
#include "../kernel.h"

KERNEL void kernel(const int16_t *restrict in, const int16_t *restrict steps, uint8_t *restrict out, int samples) {
    int predicted = 0, index = 0;
    for (int n = 0; n < samples; n++) {
        int step = steps[index], difference = in[n] - predicted, change = step >> 3, code = 0;
        int is_negative = difference < 0;
        if (is_negative) difference = -difference;
        for (int bit = 4; bit; bit >>= 1, step >>= 1)
            if (difference >= step) code |= bit, difference -= step, change += step;
        predicted += is_negative ? -change : change;
        predicted = predicted > 32767 ? 32767 : predicted < -32768 ? -32768 : predicted;
        index += code < 4 ? -1 : 2 * (code - 3);
        index = index < 0 ? 0 : index > 63 ? 63 : index;
        out[n] = code | is_negative << 3;
    }
}

static int16_t in[1500], steps[64];
static uint8_t out[1500];

static void run(void) {
    FILL(in, 13);
    for (int at = 0, step = 8; at < 64; at++, step += step / 8) steps[at] = step;
    kernel(in, steps, out, 1500);
    DIGEST(out);
}
