/* Works in the core's own RAM, and reads the example platform's SRAM once every STRIDE steps if STRIDE is given. */
#include <stdint.h>

static uint32_t table[1024];

int main(void) {
    uint32_t state = 1;
    for (uint32_t step = 0; step < STEPS; step++) {
        state = state * 1664525 + table[state >> 22]++;
#ifdef STRIDE
        if (step % STRIDE == 0)
            state += *(volatile uint32_t *)0x40000000;
#endif
    }
    return 0;
}
