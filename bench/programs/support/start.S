// Runs main and stores its status to tohost. RAM starts zeroed, so nothing clears .bss.
    .section .text.start, "ax"
    .globl _start
_start:
    .option push
    .option norelax
    la gp, __global_pointer$
    .option pop
    la sp, __stack
    la tp, __tls_base
#ifdef __riscv_flen
    li t0, 1 << 13  // mstatus.FS: turn the FPU on
    csrs mstatus, t0
#endif
    li a0, 0
    li a1, 0
    call main

    .globl _exit
_exit:
    slli a0, a0, 1
    ori a0, a0, 1
    la t0, tohost
#if __riscv_xlen == 64
    sd a0, 0(t0)
#else
    sw a0, 0(t0)
#endif
1:  j 1b

    .section .tohost, "aw"
    .balign 64
    .globl tohost, fromhost
tohost:
    .dword 0
    .balign 64
fromhost:
    .dword 0
