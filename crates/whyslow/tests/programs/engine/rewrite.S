// Rewrites `patched` in each of 100 rounds, to add 1 and 2 by turns, and exits with the sum.
    .option norvc
    .option norelax
    .globl _start
_start:
    lla s1, patched
    mv a0, s1
    li a1, 4096
    li a2, 7
    li a7, 226          // mprotect
    ecall
    li s0, 100
    li s2, 0
    li s3, 3 << 20      // flips an immediate between 1 and 2
.Lround:
    lw t1, 0(s1)
    xor t1, t1, s3
    sw t1, 0(s1)
#ifdef BY_SYSTEM_CALL
    mv a0, s1
    addi a1, s1, 4
    li a2, 0
    li a7, 259          // riscv_flush_icache
    ecall
#else
    fence.i
#endif
    jal patched
    addi s0, s0, -1
    bnez s0, .Lround
    mv a0, s2
    li a7, 93
    ecall

    .balign 4096
patched:
    addi s2, s2, 1
    ret
