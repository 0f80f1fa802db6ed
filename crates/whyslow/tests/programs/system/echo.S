// Echoes the console of QEMU's virt board for ever.
#define CONSOLE 0x10000000

.globl _start
.type _start, @function
_start:
    li s0, CONSOLE
1:  lbu t0, 5(s0)
    andi t0, t0, 1
    beqz t0, 1b
    lbu a0, 0(s0)
    call put
    j 1b
.size _start, . - _start

.type put, @function
put:
    sb a0, 0(s0)
    ret
.size put, . - put
