/* Sums a moving window over each block. It is slow because every sample crosses the bus up to eight times. */
#include <stdio.h>

#include "firmware.h"

enum { WINDOW = 8 };

__attribute__((noinline)) static uint32_t filter(void) {
    uint32_t sum = 0;
    for (int i = 0; i + WINDOW <= SAMPLES; i++)
        for (int tap = 0; tap < WINDOW; tap++)
            sum += block[i + tap];
    return sum;
}

int main(void) {
    uint32_t sum = 0;
    for (int round = 0; round < BLOCKS; round++) {
        await_ring(CONSUMER);
        sum += filter();
        ring(PRODUCER);
    }
    printf("sum %lu\n", (unsigned long)sum);
    return 0;
}
