// Crashes in the middle of a block, after 5 instructions, of which one loads and one stores.
    .option norvc
    .globl _start
_start:
    ld t1, 0(sp)
    sd t1, -8(sp)
    li t2, 8
    nop
    nop
    ld t1, 0(t2)
    sd t1, 0(sp)
    j _start
