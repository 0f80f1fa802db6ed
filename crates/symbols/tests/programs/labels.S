    .globl _start
_start:
    call sized
.Llocal:
    nop
plain_label:
    nop
    .word 0x13
    ret

    .type sized, @function
sized:
    nop
inside_sized:
    ret
    .size sized, . - sized
