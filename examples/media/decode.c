// Expands a stream of four-bit differences whose step adapts to the signal. Mostly branches.
#include "media.h"

// Stands in for the input.
static unsigned next_code(void) {
    static uint32_t state = 1;
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state & 15;
}

static int expand(unsigned code) {
    static int sample, step = 16;
    int difference = step >> 3;
    if (code & 4) difference += step;
    if (code & 2) difference += step >> 1;
    if (code & 1) difference += step >> 2;
    sample += code & 8 ? -difference : difference;
    if (sample > INT16_MAX) sample = INT16_MAX;
    if (sample < INT16_MIN) sample = INT16_MIN;
    if ((code & 7) >= 6 && step < 2048) step += step >> 1;
    if ((code & 7) < 6 && step > 16) step -= step >> 3;
    return sample;
}

int main(void) {
    for (int i = 0; i < FRAMES * FRAME; i++) CHANNEL(PCM_BASE) = expand(next_code());
}
