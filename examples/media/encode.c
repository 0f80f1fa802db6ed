// Takes each frame into bands with a Walsh transform, written as the matrix product that any transform would need.
#include <stdio.h>

#include "media.h"

#define BANDS 32

static int16_t basis[BANDS][FRAME], samples[FRAME];

static __attribute__((noinline)) int32_t project(const int16_t *row) {
    int32_t sum = 0;
    for (int i = 0; i < FRAME; i++) sum += row[i] * samples[i];
    return sum;
}

int main(void) {
    for (int band = 0; band < BANDS; band++)
        for (int i = 0; i < FRAME; i++) basis[band][i] = __builtin_parity(band & (i >> 1)) ? -1 : 1;
    uint32_t checksum = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        int buffer = CHANNEL(FILLED_BASE);
        for (int i = 0; i < FRAME; i++) samples[i] = SHARED_FRAMES[buffer][i];
        CHANNEL(EMPTIED_BASE) = buffer;
        for (int band = 0; band < BANDS; band++) checksum = checksum * 31 + (project(basis[band]) >> (6 + band / 4));
    }
    printf("%d frames, checksum %08lx\n", FRAMES, (unsigned long)checksum);
}
