// Two tasks that the timer switches between, as an RTOS does.
#include "board.h"

enum { PERIOD = 997, FRAME_WORDS = 32 };
static uintptr_t second_stack[512], *suspended;
static volatile int switches, second_is_done;

// Takes the stack pointer of one task and gives that of the other.
FUNCTION uintptr_t *choose(uintptr_t *running) {
    uintptr_t *next = suspended;
    suspended = running;
    switches++;
    MTIMECMP = MTIME + PERIOD;
    return next;
}

// A frame holds mepc in word 0, and each register in the word of its number.
void on_timer(void);
__asm__(".pushsection .text\n"
        ".macro each op\n"
        ".irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        "\\op x\\n, \\n * WORD(sp)\n"
        ".endr\n"
        ".endm\n"
#if __riscv_xlen == 32
#define LOAD "lw"
#define STORE "sw"
        ".equ WORD, 4\n"
#else
#define LOAD "ld"
#define STORE "sd"
        ".equ WORD, 8\n"
#endif
        ".balign 4\n"
        "on_timer: addi sp, sp, -32 * WORD\n"
        "each " STORE "\n"
        "csrr t0, mepc;" STORE " t0, (sp)\n"
        "mv a0, sp; call choose; mv sp, a0\n"
        LOAD " t0, (sp); csrw mepc, t0\n"
        "each " LOAD "\n"
        "addi sp, sp, 32 * WORD\n"
        "mret\n"
        ".popsection");

FUNCTION void mark(void) {}

FUNCTION void work(int times) {
    while (times--) mark();
}

FUNCTION void first(void) {
    for (int i = 0; i < 300; i++) work(10);
    while (!second_is_done) {}
}

FUNCTION void second(void) {
    for (int i = 0; i < 200; i++) work(10);
    second_is_done = 1;
    for (;;) {}
}

int main(void) {
    suspended = &second_stack[512 - FRAME_WORDS];
    suspended[0] = (uintptr_t)second;
    WRITE(mtvec, on_timer);
    MTIMECMP = MTIME + PERIOD;
    SET(mie, TIMER);
    SET(mstatus, ENABLE);
    first();
    CHECK(switches > 20);
    return 0;
}
