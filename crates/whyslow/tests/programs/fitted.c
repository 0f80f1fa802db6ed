// A little of everything that a small core's description has a figure for, and no floating point.
#include "bench.h"

static uint32_t table[3072];

NOINLINE static uint32_t scramble(uint32_t value) {
    __asm__("mul %0, %0, %0\n\txori %0, %0, 91" : "+r"(value));
    return value;
}

NOINLINE static uint32_t visit(unsigned words) {
    uint32_t sum = 0;
    for (unsigned round = 0; round < 600; round++) {
        uint32_t value = table[next_random() & (words - 1)];
        if (value & 1) sum += value / (round + 3);
        else sum ^= scramble(value);
    }
    return sum;
}

int main(void) {
    for (unsigned at = 0; at < COUNT(table); at += 4) {
        uint32_t value = next_random();
        for (unsigned part = 0; part < 4; part++) ((volatile uint32_t*)table)[at + part] = value;
    }
    for (unsigned words = 256; words <= 2048; words *= 2) table[0] = visit(words);
#ifdef TIMED
    uint32_t start, now;
    __asm__ volatile("csrr %0, mcycle" : "=r"(start));
    do __asm__ volatile("csrr %0, mcycle" : "=r"(now));
    while (now - start < 5000);
#endif
    return 0;
}
