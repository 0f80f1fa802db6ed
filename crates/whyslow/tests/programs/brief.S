// Prints an empty line and ends, on whyslow's board and on QEMU's virt. With ENDLESS it goes on for ever.
#define CONSOLE 0x10000000
#define FINISHER 0x100000

.globl _start
.type _start, @function
_start:
    li s0, CONSOLE
    li a0, '\n'
    sb a0, 0(s0)
#ifdef ENDLESS
1:  addi a0, a0, 1
    j 1b
#endif
    li a0, 1
    la t0, tohost
    sw a0, 0(t0)
    sw zero, 4(t0)
    // Only QEMU passes a device tree.
    beqz a1, 2f
    li t0, FINISHER
    li a0, 0x5555
    sw a0, 0(t0)
2:  j 2b
.size _start, . - _start

.data
.balign 64
.globl tohost
tohost: .zero 64
