// Runs main on QEMU's spike board, which asks more of tohost than a core's testbench does.
.section .text.start, "ax"
.globl _start, _exit
_start:
    .option push
    .option norelax
    la gp, __global_pointer$
    .option pop
    la sp, __stack
    la tp, __tls_base
    call main
_exit:
    slli a0, a0, 1
    ori a0, a0, 1
    la t0, tohost
    sw a0, 0(t0)
    sw zero, 4(t0)
1:  j 1b

.section .tohost, "aw"
.globl tohost, fromhost
tohost: .dword 0
.size tohost, 8
fromhost: .dword 0
.size fromhost, 8
// QEMU takes this whole page for a device.
.skip 4096 - 16
