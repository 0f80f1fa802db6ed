#include "board.h"

static volatile uintptr_t cause, value, status;

// Skips the instruction, and goes on in machine mode.
HANDLER void skip(void) {
    cause = READ(mcause), value = READ(mtval), status = READ(mstatus);
    uint16_t *pc = (uint16_t *)READ(mepc);
    WRITE(mepc, pc + (*pc % 4 == 3 ? 2 : 1));
    SET(mstatus, PREVIOUS_MODE);
}

#define CAUSE_OF(code) ({ cause = 0; __asm__ volatile(code ::: "t0", "memory"); cause; })
#define AS_USER "li t0, 0x1800; csrc mstatus, t0; la t0, 1f; csrw mepc, t0; mret; 1: "

FUNCTION void provoke(void) {
    CHECK(CAUSE_OF("ecall") == 11 && (status & PREVIOUS_MODE) == PREVIOUS_MODE);
    CHECK(CAUSE_OF("ebreak") == 3);
    CHECK(CAUSE_OF(".word 0xffffffff") == 2 && value == 0xffffffff);
    CHECK(CAUSE_OF("csrr t0, 0x7ff") == 2);
    CHECK(CAUSE_OF("csrw mhartid, zero") == 2);
    CHECK(CAUSE_OF("lw t0, 16(zero)") == 5 && value == 16);
    CHECK(CAUSE_OF("sw t0, -4(zero)") == 7 && value == (uintptr_t)-4);
    CHECK(CAUSE_OF(AS_USER "ecall") == 8 && (status & PREVIOUS_MODE) == 0);
    CHECK(CAUSE_OF(AS_USER "csrr t0, mstatus") == 2);
    CHECK(CAUSE_OF(AS_USER "mret") == 2);
    CHECK(CAUSE_OF(AS_USER "csrr t0, cycle") == 2);
    WRITE(mcounteren, 1);
    CHECK(CAUSE_OF(AS_USER "csrr t0, cycle; ecall") == 8);
    // Handled traps are no trap loop, however many there are.
    for (int i = 0; i < 2000; i++) CHECK(CAUSE_OF("ecall") == 11);
}

int main(void) {
    WRITE(mtvec, skip);
    provoke();
    return 0;
}
