# What surrounds every generated program. With QEMU defined it makes Linux system calls, whatever its target, and
# does without Zicond, which QEMU 7.2 lacks. Both builds put everything at the same addresses.

# Each expands to 16 bytes: the instruction, or the specification's definition of it.
.macro conditional_zero funct3, branch, rd, rs1, rs2
    .option push
    .option norvc
    .ifdef QEMU
        \branch \rs2, . + 12
        mv \rd, \rs1
        j . + 8
        li \rd, 0
    .else
        .insn r OP, \funct3, 7, \rd, \rs1, \rs2
        nop; nop; nop
    .endif
    .option pop
.endm
.macro czero.eqz operands:vararg
    conditional_zero 5, beqz, \operands
.endm
.macro czero.nez operands:vararg
    conditional_zero 7, bnez, \operands
.endm

# QEMU 7.2 counts on into the upper word, where the specification stops at 32.
.macro ctzw rd, rs1
    .option push
    .option norvc
    .ifdef QEMU
        bseti \rd, \rs1, 32
        ctz \rd, \rd
    .else
        .insn i OP_IMM_32, 1, \rd, \rs1, 0x601
        nop
    .endif
    .option pop
.endm

# On RV32, logs whether a register differs from itself after arithmetic. It does if an emulator has left bits above
# the low 32 that a store would hide and a comparison would see.
.macro log_hidden_bits register, scratch, place
    .if WORD == 4
        addi \scratch, \register, 1
        addi \scratch, \scratch, -1
        xor \scratch, \scratch, \register
        snez \scratch, \scratch
        sw \scratch, \place
    .endif
.endm

.macro function name
    .type \name, @function
\name:
.endm

.macro rearm_timer address, time
    li \address, 0x200bff8
    lw \time, 0(\address)
    addi \time, \time, 2000
    li \address, 0x2004000
    sw \time, 0(\address)
    sw zero, 4(\address)
.endm

.macro enable_traps
    lla t0, trap
    csrw mtvec, t0
    rearm_timer t0, t1
    li t0, 1 << 7
    csrs mie, t0
    csrsi mstatus, 1 << 3
.endm

.macro semihost operation, block
    li a0, \operation
    lla a1, \block
    .option push
    .option norvc
    slli zero, zero, 31
    ebreak
    srai zero, zero, 7
    .option pop
.endm

# Says that this is a Linux program, which nothing else in a file of random instructions would settle.
.if !BARE_METAL
    .section .note.ABI-tag, "a", @note
    .balign 4
    .word 4, 16, 1
    .asciz "GNU"
    .word 0, 4, 15, 0
.endif

    .text
    .globl _start
function _start
    # Fill the arena from a xorshift generator.
    lla a0, arena
    lla a1, arena + ARENA_SIZE
    li a2, 0x2545f491
1:  slli a3, a2, 13; xor a2, a2, a3
    srli a3, a2, 17; xor a2, a2, a3
    slli a3, a2, 5;  xor a2, a2, a3
    store a2, 0(a0)
    addi a0, a0, WORD
    bne a0, a1, 1b
function round
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        load x\n, rounds_left
        addi x\n, x\n, \n
    .endr
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        fcvt.d.w f\n, x\n
    .endr
@text
    tail finish
@subroutines

# Logs x3 to x31, f0 to f31 and fcsr at sp, a doubleword each. The caller has logged ra and sp.
function dump
    .irp n, 3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        store x\n, 8 * \n(sp)
    .endr
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        fsd f\n, 256 + 8 * \n(sp)
    .endr
    .irp n, 4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        log_hidden_bits x\n, gp, "8 * \n + 4(sp)"
    .endr
    frcsr gp
    store gp, 0(sp)
    load gp, 24(sp)
    ret

# Folds the trap's cause, value and address into the arena's first word, and skips the four-byte instruction.
# A timer interrupt sets the next one instead.
    .balign 4
function trap
    csrw mscratch, t0
    lla t0, spill
    store t1, 0(t0)
    store t2, 8(t0)
    load t1, arena
    .irp csr, mcause, mtval, mepc
        csrr t2, \csr
        rori t1, t1, 5
        add t1, t1, t2
    .endr
    store t1, arena, t2
    csrr t1, mcause
    bltz t1, 1f
    csrr t2, mepc
    addi t2, t2, 4
    csrw mepc, t2
    j 2f
1:  rearm_timer t1, t2
2:  load t1, 0(t0)
    load t2, 8(t0)
    csrr t0, mscratch
    mret

# Prints the log and the arena, then starts another round or exits.
function finish
    .ifdef QEMU
        .set BARE_METAL, 0
    .endif
    .if BARE_METAL
        semihost 0x01, open_block
        store a0, write_block, a1
        semihost 0x05, write_block
    .else
        lla s0, log
        li s1, LOG_SIZE + ARENA_SIZE
1:      li a0, 1; mv a1, s0; mv a2, s1; li a7, 64; ecall
        add s0, s0, a0
        sub s1, s1, a0
        bnez s1, 1b
    .endif
    load a0, rounds_left
    addi a0, a0, -1
    store a0, rounds_left, a1
    beqz a0, 1f
    tail round
1:  .if BARE_METAL
        semihost 0x20, exit_block
    .else
        li a7, 93; ecall
    .endif

    .data
    .balign 8
rounds_left: .dc.a ROUNDS
open_block:  .dc.a console, 4, 3
write_block: .dc.a 0, log, LOG_SIZE + ARENA_SIZE
exit_block:  .dc.a 0x20026, 0
console:     .asciz ":tt"
    .balign 8
@data

    .bss
    .balign 4096
spill: .zero 16
log:   .zero LOG_SIZE
arena: .zero ARENA_SIZE
