// Each of CPUS harts of QEMU's virt board answers once. The last turns the power off.
#define FINISHER 0x100000

.globl _start
.type _start, @function
_start:
    call answer
    li t0, CPUS - 1
    bne a0, t0, 1f
    li t0, FINISHER
    li t1, 33 << 16 | 0x3333 // QEMU's status is 33.
    sw t1, 0(t0)
1:  wfi
    j 1b
.size _start, . - _start

.type answer, @function
answer:
    lla t0, answers
    li t1, 1
    amoadd.w a0, t1, (t0)
    ret
.size answer, . - answer

.data
.balign 4
answers: .word 0
