# What the toy core commits, round and round.
    .globl _start
    .type _start, @function
_start:
    jal work
back:
    nop
    j _start
    .size _start, . - _start

    .type work, @function
work:
    .rept 8
    nop
    .endr
    ret
    .size work, . - work
