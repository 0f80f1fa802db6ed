// A Linux program of 82 instructions: 1, then three rounds of 26, then 3.
    .option norvc
    .option norelax
    .globl _start
_start:
    li s0, 3
round:
    jal open            // 1, and 3 there
    li t1, 5
spin:
    addi t1, t1, -1     // 5 times 2
    bnez t1, spin
    nop
middle:
    slti zero, zero, 1  // the hint that starts counting
    nop
    nop
    slti zero, zero, 2  // the hint that stops it
    nop
    jal close           // 1, and 2 there
    addi s0, s0, -1
    bnez s0, round
    li a0, 0
    li a7, 93
    ecall
    .size _start, . - _start

open:
    nop
    nop
    ret
    .size open, . - open

close:
    nop
    ret
    .size close, . - close
