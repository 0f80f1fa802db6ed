# run.rs knows the offset of each instruction.
    .option norelax
    .globl _start
    .type _start, @function
_start:
    .insn j 0x6f, ra, work      # 0x00
    c.addi a0, 1                # 0x04
    c.j _start                  # 0x06
    .size _start, . - _start

    .type work, @function
work:
    addi a1, a2, 100            # 0x08
    c.bnez a1, work             # 0x0c
    ecall                       # 0x0e
    c.jr ra                     # 0x12
    .size work, . - work

    .type handler, @function
handler:
    csrr t0, mcause             # 0x14
    mret                        # 0x18
    .size handler, . - handler
