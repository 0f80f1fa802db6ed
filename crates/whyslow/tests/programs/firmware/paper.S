// Calls, interrupts and critical sections whose lengths can be counted. Each comment gives instructions.
    .option norvc
    .macro function name
    .type \name, @function
\name:
    .endm
    .macro end name
    .size \name, . - \name
    .endm

    .section .text.start, "ax"
    .globl _start
function _start
    li sp, 0x80100000
    li s0, 0x2000000
    li s1, 1
    la t0, vectors + 1
    csrw mtvec, t0
    csrsi mie, 8
    csrsi mstatus, 8

    li s2, 1
1:  mv a0, s2
    jal count_down
    addi s2, s2, 1
    li t0, 201
    bne s2, t0, 1b

    li a1, 0
    jal request
    li a1, 1
    jal request
    li a0, 10
    jal critical
    li a0, 300
    jal critical
    li a0, 3
    jal nest
    li a0, 5
    jal leave_by_tail
    la t0, tohost
    sw s1, (t0)
    .globl finish
finish:
    j finish
end _start

// 2 * a0 + 1. Its loop begins at its first instruction.
function count_down
    addi a0, a0, -1
    bnez a0, count_down
    ret
end count_down

// 6. It interrupts itself if a1 is 1.
function request
    sw a1, (s0)
    .rept 4
    nop
    .endr
    ret
end request

// 2 * a0 + 3, of which 2 * a0 + 1 end with interrupts masked.
function critical
    csrrci t1, mstatus, 8
1:  addi a0, a0, -1
    bnez a0, 1b
    csrw mstatus, t1
    ret
end critical

// 2 for a0 = 0, and 8 more for each level.
function nest
    beqz a0, 1f
    addi a0, a0, -1
    addi sp, sp, -16
    sw ra, (sp)
    jal nest
    lw ra, (sp)
    addi sp, sp, 16
1:  ret
end nest

// 1, and then 2 * a0 + 1 in its tail call.
function leave_by_tail
    j last
end leave_by_tail

function last
1:  addi a0, a0, -1
    bnez a0, 1b
    ret
end last

// 25, with the jump that leads to it.
function on_request
    sw t0, -4(sp)
    sw zero, (s0)
    .rept 20
    nop
    .endr
    lw t0, -4(sp)
    mret
end on_request

    .balign 256
function vectors
    .rept 4
    j on_request
    .endr
end vectors

    .section .tohost, "aw"
    .balign 64
    .globl tohost
tohost:
    .dword 0
