// Times each call of `search` with mcycle while a timer interrupts it, and prints the readings.
#include "virt.h"

enum { CALLS = 500, PERIOD = 7001, WORDS = 1 << 14 };
static volatile uint32_t table[WORDS], sink, interrupts;

HANDLER void on_timer(void) {
    MTIMECMP += PERIOD;
    interrupts++;
}

// Its time depends on misses, mispredictions and operands.
FUNCTION uint32_t search(uint32_t key) {
    for (int left = key % 97; left >= 0; left--) {
        key = key * 1103515245 + 12345 + table[(key >> 9) % WORDS];
        if (key & 1 << 20) sink = key / (left + 1);
    }
    return key;
}

int main(void) {
    static uint32_t starts[CALLS], lengths[CALLS], hits[CALLS];
    WRITE(mtvec, on_timer);
    MTIMECMP = MTIME + PERIOD;
    SET(mie, TIMER);
    SET(mstatus, ENABLE);
    for (uint32_t i = 0, key = 1; i < CALLS; i++) {
        uint32_t before = interrupts, start = READ(mcycle);
        key = search(key);
        lengths[i] = READ(mcycle) - start;
        starts[i] = start, hits[i] = interrupts - before;
    }
    CLEAR(mstatus, ENABLE);
    for (int i = 0; i < CALLS; i++) put_hex(starts[i]), put(' '), put_hex(lengths[i]), put(' '), put_hex(hits[i]), put('\n');
    return 0;
}
