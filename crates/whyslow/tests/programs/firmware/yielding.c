// Two tasks that hand over by `mret` outside any trap, as in RT-Thread and ThreadX.
#include "../board/board.h"

static uintptr_t second_stack[512], contexts[2][14];

void hand_over(uintptr_t *from, uintptr_t *to);
__asm__(".pushsection .text\n"
        ".macro each op, base\n"
        ".set at, 0\n"
        ".irp register, ra,sp,s0,s1,s2,s3,s4,s5,s6,s7,s8,s9,s10,s11\n"
        "\\op \\register, at(\\base)\n"
        ".set at, at + 4\n"
        ".endr\n"
        ".endm\n"
        "hand_over: each sw, a0\n"
        "each lw, a1\n"
        "li t0, 3 << 11; csrs mstatus, t0\n"
        "csrw mepc, ra; mret\n"
        ".popsection");

FUNCTION void mark(void) {}

FUNCTION void step(int task) {
    hand_over(contexts[task], contexts[!task]);
    mark();
    __asm__ volatile("");
}

FUNCTION void second(void) {
    for (;;) step(1);
}

int main(void) {
    contexts[1][0] = (uintptr_t)second, contexts[1][1] = (uintptr_t)&second_stack[512];
    for (int i = 0; i < 10; i++) step(0);
    return 0;
}
