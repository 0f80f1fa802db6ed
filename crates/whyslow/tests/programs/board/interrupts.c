#include "board.h"

enum { PERIOD = 10000, LONGEST_DELAY = 400 };
static volatile unsigned ticks, requests, worst_delay;

HANDLER void on_timer(void) {
    unsigned delay = MTIME - MTIMECMP;
    CHECK(READ(mcause) == (1ul << (__riscv_xlen - 1) | 7) && !(READ(mstatus) & ENABLE));
    if (delay > worst_delay) worst_delay = delay;
    MTIMECMP += PERIOD;
    ticks++;
}

HANDLER void on_request(void) {
    MSIP = 0;
    requests++;
}

void vectors(void);
__asm__(".pushsection .text\n"
        ".option push\n"
        ".balign 256\n"
        ".option norvc\n"
        "vectors: .org vectors + 4 * 3; j on_request\n"
        ".org vectors + 4 * 7; j on_timer\n"
        ".option pop\n"
        ".popsection");

FUNCTION void busy(void) {
    while (ticks < 10) {}
}

FUNCTION void idle(void) {
    while (ticks < 20) __asm__ volatile("wfi");
}

// Expects one tick of mtime a cycle.
int main(void) {
    WRITE(mtvec, (uintptr_t)vectors | 1);
    MSIP = 1;
    CHECK(READ(mip) == SOFTWARE);
    SET(mie, SOFTWARE);
    __asm__ volatile("wfi");
    CHECK(requests == 0);
    SET(mstatus, ENABLE);
    CHECK(requests == 1);

    MTIME = 0xffffffffu - PERIOD * 3;
    MTIMECMP = 0xffffffffu - PERIOD * 2;
    SET(mie, TIMER);
    busy();
    idle();
    CHECK(worst_delay < LONGEST_DELAY);

    // With interrupts off, wfi still wakes.
    CLEAR(mstatus, ENABLE);
    __asm__ volatile("wfi");
    CHECK(ticks == 20 && READ(mip) == TIMER && MTIME >= MTIMECMP);
    return 0;
}
