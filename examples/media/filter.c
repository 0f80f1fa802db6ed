// A low-pass filter. Mostly multiplications.
#include "media.h"

#define TAPS 48

static int16_t taps[TAPS], samples[TAPS + FRAME];

static __attribute__((noinline)) int32_t convolve(const int16_t *window) {
    int32_t sum = 0;
    for (int tap = 0; tap < TAPS; tap++) sum += taps[tap] * window[tap];
    return sum >> 15;
}

int main(void) {
    for (int tap = 0; tap < TAPS; tap++) taps[tap] = (tap + 1) * (TAPS - tap);
    for (int frame = 0; frame < FRAMES; frame++) {
        int buffer = frame < BUFFERS ? frame : CHANNEL(EMPTIED_BASE);
        for (int i = 0; i < FRAME; i++) {
            samples[TAPS + i] = CHANNEL(PCM_BASE);
            SHARED_FRAMES[buffer][i] = convolve(&samples[i + 1]);
        }
        CHANNEL(FILLED_BASE) = buffer;
        for (int i = 0; i < TAPS; i++) samples[i] = samples[FRAME + i];
    }
}
