# Sums table[index[i]] for a page of indices that an unmapped page follows, so that looking ahead in them faults.
# Each index names another line of a table that is full of ones.
    .globl _start
_start:
    li a0, 0
    li a1, 8192
    li a2, 3            # PROT_READ | PROT_WRITE
    li a3, 0x22         # MAP_PRIVATE | MAP_ANONYMOUS
    li a4, -1
    li a5, 0
    li a7, 222          # mmap
    ecall
    mv s0, a0
    li a1, 4096
    add s1, s0, a1
    mv a0, s1
    li a7, 215          # munmap
    ecall

    mv a4, s0
    li a5, 0
1:  sw a5, 0(a4)
    addi a5, a5, 8
    addi a4, a4, 4
    bne a4, s1, 1b

    lla a2, table
    li a0, 0
    li a3, 10
2:  mv a4, s0
3:  lwu a5, 0(a4)
    addi a4, a4, 4
    slli a5, a5, 3
    add a5, a5, a2
    ld a5, 0(a5)
    add a0, a0, a5
    bne a4, s1, 3b
    addi a3, a3, -1
    bnez a3, 2b
    srli a0, a0, 10
    li a7, 93           # exit
    ecall

    .data
    .balign 64
table:
    .fill 8192, 8, 1
