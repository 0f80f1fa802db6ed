// Loads one word from each 64-byte line of 64 KiB, 10 times over.
    .option norvc
    .option norelax
    .globl _start
_start:
    li s0, 10
.Lpass:
    lla t1, buffer
    li t2, 1024
.Lline:
    ld t3, 0(t1)
    addi t1, t1, 64
    addi t2, t2, -1
    bnez t2, .Lline
    addi s0, s0, -1
    bnez s0, .Lpass
    li a0, 0
    li a7, 93
    ecall

    .bss
    .balign 4096
buffer:
    .zero 65536
