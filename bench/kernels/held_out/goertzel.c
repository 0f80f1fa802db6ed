// The power at several frequencies, by Goertzel's recurrence in floating point.
#include "../kernel.h"

KERNEL void kernel(const float *restrict in, const float *restrict factors, float *restrict power, int samples,
                   int tones) {
    for (int tone = 0; tone < tones; tone++) {
        float factor = factors[tone], last = 0, before = 0;
        for (int n = 0; n < samples; n++) {
            float next = in[n] + factor * last - before;
            before = last, last = next;
        }
        power[tone] = last * last + before * before - factor * last * before;
    }
}

static float in[400], factors[16], power[16];

static void run(void) {
    FILL(in, 5);
    for (int tone = 0; tone < 16; tone++) factors[tone] = (tone - 8) * 0.2f;
    kernel(in, factors, power, 400, 16);
    // The two machines may round differently.
    for (int tone = 0; tone < 16; tone++) digest = 2 * digest + (power[tone] > 30000);
}
