// Two tasks that share code, so that only the stack says whose a cost is.
#include "system.h"

// 2 * laps + 1 instructions.
void spin(word laps);
// Six instructions in one block, of which the third is the first to access `place`.
void touch(word *place);
void call_kernel(word number);

#ifdef __riscv
__asm__(".globl spin, touch, call_kernel\n"
        ".type spin, @function\n spin: addi a0, a0, -1\n bnez a0, spin\n ret\n .size spin, . - spin\n"
        ".type touch, @function\n touch: ld t0, 0(sp)\n li t1, 1\n sd t1, 0(a0)\n addi t1, t1, 1\n sd t1, 8(a0)\n ret\n"
        ".size touch, . - touch\n"
        ".type call_kernel, @function\n call_kernel: ecall\n ret\n .size call_kernel, . - call_kernel\n");
#else
__asm__(".globl spin, touch, call_kernel\n"
        ".type spin, @function\n spin: dec %rdi\n jnz spin\n ret\n .size spin, . - spin\n"
        ".type touch, @function\n touch: mov (%rsp), %rax\n mov $1, %ecx\n add %rcx, (%rdi)\n inc %ecx\n"
        "mov %rcx, 8(%rdi)\n ret\n .size touch, . - touch\n"
        ".type call_kernel, @function\n call_kernel: int $0x80\n ret\n .size call_kernel, . - call_kernel\n");
#endif

KEEP static void work(word laps) {
    spin(laps);
    call_kernel(CALL_YIELD);
}

KEEP static void compute(void) {
    for (int round = 0; round < ROUNDS; round++) work(30000);
}

KEEP static void allocate(void) {
    for (int round = 0; round < ROUNDS; round++) {
        touch((word *)(HEAP + round * PAGE));
        work(10000);
    }
}

__attribute__((section(".text.start"))) void user_main(word task) {
    if (task == 0) {
        compute();
    } else {
        allocate();
    }
    call_kernel(CALL_EXIT);
}
