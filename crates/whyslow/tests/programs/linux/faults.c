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

#ifdef __x86_64__
static void skip(int signal, siginfo_t *info, void *context) {
    mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
    /* Only a breakpoint has completed when its signal arrives. */
    CHECK(registers->gregs[REG_RIP] == registers->gregs[signal == SIGTRAP ? REG_RDI : REG_RSI]);
    CHECK(registers->fpregs->_xmm[3].element[0] == 5);
    CHECK((signal != SIGILL && signal != SIGFPE) || info->si_addr == (void *)registers->gregs[REG_RIP]);
    registers->gregs[REG_RIP] = registers->gregs[REG_RDI];
    registers->gregs[REG_RAX] += signal;
}

#define SKIPPED(instruction) ({ \
    long value = 5; \
    __asm__ volatile("movq %0, %%xmm3; lea 1f(%%rip), %%rsi; lea 2f(%%rip), %%rdi; 1: " instruction "; 2:" \
                     : "+a"(value) : "c"(0), "d"(0) : "rsi", "rdi", "xmm3", "memory"); \
    value - 5; })
#else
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
#endif

#define FAULTS(statement, signal, code, address) do { \
    if (!sigsetjmp(escape, 1)) { statement; CHECK(!"a fault"); } \
    CHECK(seen.si_signo == signal && seen.si_code == code && seen.si_addr == (void *)(address)); } while (0)

int main(void) {
    volatile char *pages = map(2 * PAGE, PROT_READ, MAP_PRIVATE);
    handle(SIGSEGV, repair, 0);
    pages[1] = 1, pages[PAGE + 1] = 2;
    CHECK(pages[1] + pages[PAGE + 1] == 3);

    handle(SIGSEGV, skip, 0), handle(SIGILL, skip, 0), handle(SIGTRAP, skip, 0);
#ifdef __x86_64__
    handle(SIGFPE, skip, 0);
    CHECK(SKIPPED("mov (%0), %0") == SIGSEGV && SKIPPED("add %0, (%0)") == SIGSEGV && SKIPPED("hlt") == SIGSEGV);
    CHECK(SKIPPED("ud2") == SIGILL && SKIPPED("int3") == SIGTRAP && SKIPPED("div %%ecx") == SIGFPE);
#else
    CHECK(SKIPPED("ld a0, 0(a0)") == SIGSEGV && SKIPPED("sd a0, 0(a0)") == SIGSEGV);
    CHECK(SKIPPED("unimp") == SIGILL && SKIPPED("ebreak") == SIGTRAP);
#endif

    handle(SIGSEGV, leave, 0), handle(SIGBUS, leave, 0);
    FAULTS(((void (*)(void))pages)(), SIGSEGV, SEGV_ACCERR, pages);
    CHECK(munmap((char *)pages + PAGE, PAGE) == 0);
    FAULTS(pages[PAGE + 3], SIGSEGV, SEGV_MAPERR, pages + PAGE + 3);
    volatile char *past_the_end = mmap(0, PAGE, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    FAULTS(past_the_end[8], SIGBUS, BUS_ADRERR, past_the_end + 8);
#ifdef __x86_64__
    FAULTS(*(volatile char *)(1L << 40) = 0, SIGSEGV, SEGV_MAPERR, 1L << 40);
    FAULTS(*(volatile char *)(1L << 60) = 0, SIGSEGV, SI_KERNEL, 0);
#elif !defined QEMU /* It loses addresses that the host does not have. */
    FAULTS(*(volatile char *)(1L << 60) = 0, SIGSEGV, SEGV_MAPERR, 1L << 60);
#endif
}
