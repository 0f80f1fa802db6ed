// Kernels that each provoke one mechanism of Rocket's front end. KERNEL names the one to run.
    .globl _start, tohost
_start:
    li s0, 0x2545f491
    call KERNEL
    li a0, 1
    la a1, tohost
    sd a0, 0(a1)
1:  j 1b

// Leaves a random bit in a0.
.macro toss
    slli a0, s0, 13
    xor s0, s0, a0
    srli a0, s0, 7
    xor s0, s0, a0
    slli a0, s0, 17
    xor s0, s0, a0
    andi a0, s0, 1
.endm

.macro begin name, laps
    .balign 64
\name:
    mv s2, ra
    li s1, \laps
.L\name:
.endm

.macro end name
    addi s1, s1, -1
    beqz s1, 9f
    j .L\name
9:  mv ra, s2
    ret
.endm

// Either side of the callee's branch is a return, and the BTB cannot tell its two callers apart.
begin wrong_return, 500
    call either
    call either
end wrong_return
either:
    toss
    beqz a0, 1f
    addi a1, a0, 1
    ret
    .balign 8
1:  addi a1, a0, 2
    ret

// A cold branch is predicted not taken, so fetch runs into the line that it skips.
begin wrong_lines, 1
    .rept 100
    .balign 64
    .fill 30, 2, 1  // c.nop
    bnez s1, 1f
    .fill 33, 2, 1
1:
    .endr
end wrong_lines

begin straight, 1
    .fill 4096, 2, 1
end straight

// The callee's loop ends with a branch and a return in one word.
begin shared_word, 500
    toss
    addi a0, a0, 2
    call count_down
end shared_word
    .balign 4
count_down:
    .fill 11, 2, 1
    c.addi a0, -1
    c.bnez a0, count_down
    c.jr ra

// The loop of a bytewise strcmp, comparing a text with itself.
begin race, 30
    la a0, text
    mv a1, a0
    .balign 4
    c.nop
1:  lbu a2, 0(a0)
    lbu a3, 0(a1)
    addi a0, a0, 1
    addi a1, a1, 1
    bne a2, a3, 2f
    c.bnez a2, 1b
2:  .fill 8, 2, 1
end race

// Short counted loops, which history predicts, each after a load that misses half of the time.
begin replay, 300
    .irp trips, 2, 3, 4, 5, 6
    toss
    slli a0, a0, 6
    add s3, s3, a0
    la a1, lines
    add a1, a1, s3
    ld a1, 0(a1)
    li a2, \trips
1:  addi a2, a2, -1
    .fill 12, 2, 1
    bnez a2, 1b
    .endr
end replay

    .data
text:
    .fill 60, 1, 'x'
    .byte 0
    .balign 64
tohost:
    .dword 0

    .bss
    .balign 64
lines:
    .skip 1 << 16
