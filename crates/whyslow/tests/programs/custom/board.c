// For a board with a scratchpad at 0x40000000, and an accelerator for `work` that takes 5,000 cycles.
#include "../board/board.h"

static volatile unsigned ticks;

HANDLER void on_timer(void) {
    MTIMECMP = -1;
    ticks++;
}

FUNCTION unsigned work(unsigned length) {
    volatile unsigned *fast = (unsigned *)0x40000000, sum = 0;
    for (unsigned at = 0; at < length; at++) sum += fast[at % 256];
    return sum;
}

int main(void) {
    for (unsigned at = 0; at < 256; at++) ((volatile unsigned *)0x40000000)[at] = 1;
    WRITE(mtvec, on_timer);
    MTIMECMP = MTIME + 1000;
    SET(mie, TIMER);
    SET(mstatus, ENABLE);
    uintptr_t start = READ(mcycle);
    CHECK(work(100000) == 100000);
    uintptr_t cycles = READ(mcycle) - start;
    CHECK(ticks == 1 && cycles > 5000 && cycles < 5100);
    return 0;
}
