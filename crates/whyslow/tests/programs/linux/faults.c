/* Handlers see a fault's address and registers, and may repair, skip or leave it. */
#include "check.h"
#include <setjmp.h>
#include <ucontext.h>

static sigjmp_buf escape;
static siginfo_t seen;

static void leave(int signal, siginfo_t *info, void *context) {
    seen = *info;
    siglongjmp(escape, 1);
}

static void repair(int signal, siginfo_t *info, void *context) {
    CHECK(info->si_code == SEGV_ACCERR && mprotect((void *)((long)info->si_addr & -PAGE), PAGE, READ_WRITE) == 0);
}

static void skip(int signal, siginfo_t *info, void *context) {
    mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
    CHECK(registers->__gregs[REG_PC] == registers->__gregs[REG_A0 + 1] && registers->__fpregs.__d.__f[10] == 5);
    registers->__gregs[REG_PC] += 4;
    registers->__gregs[REG_A0] += signal;
}

#define SKIPPED(instruction) ({ \
    register long value __asm__("a0") = 5; \
    __asm__ volatile(".option push; .option norvc; fmv.d.x fa0, a0; lla a1, 1f; 1: " instruction "; .option pop" \
                     : "+r"(value) :: "a1", "fa0", "memory"); \
    value - 5; })

#define FAULTS(statement, signal, code, address) do { \
    if (!sigsetjmp(escape, 1)) { statement; CHECK(!"a fault"); } \
    CHECK(seen.si_signo == signal && seen.si_code == code && seen.si_addr == (void *)(address)); } while (0)

int main(void) {
    volatile char *pages = map(2 * PAGE, PROT_READ, MAP_PRIVATE);
    handle(SIGSEGV, repair, 0);
    pages[1] = 1, pages[PAGE + 1] = 2;
    CHECK(pages[1] + pages[PAGE + 1] == 3);

    handle(SIGSEGV, skip, 0), handle(SIGILL, skip, 0), handle(SIGTRAP, skip, 0);
    CHECK(SKIPPED("ld a0, 0(a0)") == SIGSEGV && SKIPPED("sd a0, 0(a0)") == SIGSEGV);
    CHECK(SKIPPED("unimp") == SIGILL && SKIPPED("ebreak") == SIGTRAP);

    handle(SIGSEGV, leave, 0), handle(SIGBUS, leave, 0);
    FAULTS(((void (*)(void))pages)(), SIGSEGV, SEGV_ACCERR, pages);
    CHECK(munmap((char *)pages + PAGE, PAGE) == 0);
    FAULTS(pages[PAGE + 3], SIGSEGV, SEGV_MAPERR, pages + PAGE + 3);
    volatile char *past_the_end = mmap(0, PAGE, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    FAULTS(past_the_end[8], SIGBUS, BUS_ADRERR, past_the_end + 8);
#ifndef QEMU /* It loses addresses that the host does not have. */
    FAULTS(*(volatile char *)(1L << 60) = 0, SIGSEGV, SEGV_MAPERR, 1L << 60);
#endif
}
