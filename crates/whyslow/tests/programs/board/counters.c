#include "board.h"

FUNCTION void divide(int times) {
    for (uintptr_t value = -1; times--;) __asm__ volatile("divu %0, %0, %1" : "+r"(value) : "r"(1));
}

int main(void) {
    uintptr_t before, after;
    __asm__ volatile("csrr %0, minstret; nop; nop; nop; csrr %1, instret" : "=r"(before), "=r"(after));
    CHECK(after - before == 4);
    __asm__ volatile("csrwi minstret, 20; csrr %0, minstret" : "=r"(after));
    CHECK(after == 20);

    WRITE(mcycle, 1000000);
    divide(1000);
    CHECK(READ(mcycle) > 1020000 && READ(cycle) < 1100000);
    CHECK(READ(minstret) > 3000 && READ(minstret) < 4100);

    WRITE(mcountinhibit, 5);
    before = READ(mcycle) + READ(minstret);
    divide(10);
    CHECK(READ(mcycle) + READ(minstret) == before);
    WRITE(mcountinhibit, 0);
    divide(10);
    CHECK(READ(mcycle) + READ(minstret) - before - 200 < 2000);

#if __riscv_xlen == 32
    WRITE(mcycleh, 7);
    WRITE(minstreth, 9);
    WRITE(mcycle, -10);
    WRITE(minstret, -10);
    divide(10);
    CHECK(READ(mcycleh) == 8 && READ(instreth) == 10);
#endif
    return 0;
}
