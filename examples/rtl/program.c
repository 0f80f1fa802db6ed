// Three kinds of work that a core finds hard in different ways. It exits with the cycles that `mcycle` counted.
#include "bench.h"

static uint32_t table[1 << 14];

// Reads a new cache line each time.
NOINLINE static uint32_t stride(void) {
    uint32_t sum = 0;
    for (unsigned step = 0; step < 8000; step++) sum += ((volatile uint32_t *)table)[step * 16 % COUNT(table)];
    return sum;
}

NOINLINE static uint32_t guess(void) {
    volatile uint32_t heads = 0;
    for (unsigned toss = 0; toss < 8000; toss++) {
        if (next_random() & 0x100) heads++;
    }
    return heads;
}

NOINLINE static uint32_t divide(uint32_t number) {
    for (uint32_t divisor = 3; divisor < 2000; divisor++) number += 0xfffffff0u / divisor;
    return number;
}

// The padding keeps a cache miss, or a stall of the instruction before, away from the reading.
static inline uint32_t mcycle(void) {
    uint32_t cycles;
    __asm__ volatile(".balign 64\n .rept 5\n nop\n .endr\n csrr %0, mcycle" : "=r"(cycles)::"memory");
    return cycles;
}

int main(void) {
    uint32_t start = mcycle();
    table[0] = divide(stride() + guess());
    return mcycle() - start;
}
