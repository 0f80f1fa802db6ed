/* Fills the block with a sawtooth. */
#include "firmware.h"

int main(void) {
    for (int round = 0; round < BLOCKS; round++) {
        for (int i = 0; i < SAMPLES; i++)
            block[i] = (round + i) % 64;
        ring(CONSUMER);
        await_ring(PRODUCER);
    }
    return 0;
}
