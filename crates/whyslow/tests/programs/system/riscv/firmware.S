// Machine mode: starts the kernel, sets the timer for it, and passes the timer's interrupts on.
#define KERNEL 0x80200000
#define TIME 0x200bff8
#define TIME_COMPARE 0x2004000
#define FINISHER 0x100000
#define FUNCTION(name) .globl name; .type name, @function; .balign 4; name:

.section .text.start
FUNCTION(firmware_start)
    la t0, firmware_trap
    csrw mtvec, t0
    li t0, -1
    csrw pmpaddr0, t0
    csrw mcounteren, t0
    csrwi pmpcfg0, 0x1f
    li t0, 0xb100 // Calls from user mode, and page faults.
    csrw medeleg, t0
    li t0, 0x20
    csrw mideleg, t0
    li t0, 1 << 11
    csrw mstatus, t0
    li t0, KERNEL
    csrw mepc, t0
    csrr a0, mhartid
    la t0, saved
    slli t1, a0, 5
    add t0, t0, t1
    csrw mscratch, t0
    mret
.size firmware_start, . - firmware_start

// A call with a0 = 0 turns the power off. Any other value is the delay until the next interrupt.
FUNCTION(firmware_trap)
    csrrw t0, mscratch, t0
    sd t1, 0(t0)
    sd t2, 8(t0)
    sd ra, 16(t0)
    csrr t1, mcause
    bgez t1, 1f
    call pass_interrupt_on
    j 2f
1:  call serve_call
2:  ld t1, 0(t0)
    ld t2, 8(t0)
    ld ra, 16(t0)
    csrrw t0, mscratch, t0
    mret
.size firmware_trap, . - firmware_trap

FUNCTION(pass_interrupt_on)
    li t1, 0x80
    csrc mie, t1
    li t1, 0x20
    csrs mip, t1
    ret
.size pass_interrupt_on, . - pass_interrupt_on

FUNCTION(serve_call)
    bnez a0, 2f
    li t1, FINISHER
    li t2, 33 << 16 | 0x3333 // QEMU's status is 33.
    sw t2, 0(t1)
1:  wfi
    j 1b
2:  li t1, TIME
    ld t1, 0(t1)
    add a0, a0, t1
    csrr t1, mhartid
    slli t1, t1, 3
    li t2, TIME_COMPARE
    add t1, t1, t2
    sd a0, 0(t1)
    li t1, 0x20
    csrc mip, t1
    li t1, 0x80
    csrs mie, t1
    csrr t1, mepc
    addi t1, t1, 4
    csrw mepc, t1
    ret
.size serve_call, . - serve_call

.data
.balign 8
saved: .zero 64
