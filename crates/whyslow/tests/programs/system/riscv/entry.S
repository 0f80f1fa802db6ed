// The kernel starts at its physical address, and moves to its virtual one.
#define FUNCTION(name) .globl name; .type name, @function; .balign 4; name:
#define FRAME 272

.section .text.start
FUNCTION(kernel_start)
    mv tp, a0
    la sp, stacks
    addi t0, a0, 1
    slli t0, t0, 13
    add sp, sp, t0
    call prepare_paging
    csrw satp, a0
    sfence.vma
    li t0, 0xffffffff00000000
    add sp, sp, t0
    la t1, 1f
    add t1, t1, t0
    jr t1
1:  la t0, kernel_trap
    csrw stvec, t0
    csrw sscratch, zero
    li t0, 0x20
    csrs sie, t0
    mv a0, tp
    call kernel_main
.size kernel_start, . - kernel_start

.macro each operation
.irp number, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31
    \operation x\number, 8 * \number(sp)
.endr
.endm

// sscratch is the top of the task's kernel stack in user mode, and 0 in the kernel.
FUNCTION(kernel_trap)
    csrrw sp, sscratch, sp
    bnez sp, 1f
    csrr sp, sscratch
1:  addi sp, sp, -FRAME
    each sd
    csrrw t0, sscratch, zero
    sd t0, 16(sp)
    csrr t0, sstatus
    sd t0, 256(sp)
    csrr a1, sepc
    call on_trap
    csrw sepc, a0
    ld t0, 256(sp)
    csrw sstatus, t0
    andi t0, t0, 0x100
    bnez t0, 2f
    addi t0, sp, FRAME
    csrw sscratch, t0
2:  each ld
    ld sp, 16(sp)
    sret
.size kernel_trap, . - kernel_trap

FUNCTION(enter_user)
    andi t0, sp, -16
    csrw sscratch, t0
    li t0, 0x100
    csrc sstatus, t0
    li t0, 0x40000000
    csrw sepc, t0
    mv sp, a1
    sret
.size enter_user, . - enter_user

.macro kept operation
.irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
    \operation s\number, 8 * \number(sp)
.endr
    \operation ra, 104(sp)
.endm

FUNCTION(switch_to)
    addi sp, sp, -112
    kept sd
    sd sp, 0(a0)
    ld sp, 0(a1)
    kept ld
    addi sp, sp, 112
    ret
.size switch_to, . - switch_to

.data
.globl switch_frame_words
.balign 16
switch_frame_words: .dword 14, 0
stacks: .zero 2 << 13
