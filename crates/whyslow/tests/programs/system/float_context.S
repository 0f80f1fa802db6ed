// Two RV32 tasks that yield ten times in all. Their handler restores f2, whose compressed load is RV64's of sp.
.text
.globl _start
_start:
    la t0, handler
    csrw mtvec, t0
    li t0, 1 << 13
    csrs mstatus, t0
    la sp, first_stack
    la s0, first_saved
    la s1, second_saved
    li s2, 10
1:  ecall
    addi s2, s2, -1
    bnez s2, 1b
    // The board's finisher.
    li t0, 0x100000
    li t1, 0x5555
    sw t1, 0(t0)
2:  j 2b

.balign 4
handler:
    sw sp, 0(s0)
    mv t0, s0
    mv s0, s1
    mv s1, t0
    lw sp, 0(s0)
    c.flwsp f2, 0(sp)
    csrr t0, mepc
    addi t0, t0, 4
    csrw mepc, t0
    mret

.data
first_saved: .word 0
second_saved: .word second_stack
first_stack: .word 0
second_stack: .word 0
