// stack: main;plain;kill;inner;mark 5
// stack: main;plain;mark 5
// stack: main;nested;kill;outer;kill_again;inner;mark 5
// stack: main;nested;kill;outer;mark 5
// stack: main;nested;mark 5
// stack: main;guard;wild;escape;mark 5
// stack: main;guard;mark 5
// stack: main;mark 1
// calls: plain 5
// calls: guard 5
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#include "mark.h"

static sigjmp_buf place;

FUNCTION void inner(int signal) { MARK(); }

// Not `kill`, which is already on the stack and would fold.
FUNCTION void kill_again(long process, long signal) {
#ifdef __x86_64__
    __asm__ volatile("mov $62, %%eax; syscall" ::: "rax", "rcx", "r11", "memory");
#else
    __asm__ volatile("li a7, 129; ecall" ::: "a0", "a7", "memory");
#endif
}

FUNCTION void outer(int signal) {
    kill_again(getpid(), SIGUSR1);
    MARK();
}

FUNCTION void escape(int signal) {
    MARK();
    siglongjmp(place, 1);
}

FUNCTION void plain(void) {
    kill(getpid(), SIGUSR1);
    MARK();
}

FUNCTION void nested(void) {
    kill(getpid(), SIGUSR2);
    MARK();
}

FUNCTION void wild(volatile int *pointer) { *pointer = 1; }

FUNCTION void guard(void) {
    if (!sigsetjmp(place, 1)) wild(NULL);
    MARK();
}

int main(void) {
    int flags = 0;
#ifdef ALTERNATE_STACK
    // `static` puts it far below the ordinary stack, and `auto` above the frames that signals interrupt.
    ALTERNATE_STACK char memory[1 << 16];
    CHECK(!sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL));
    flags = SA_ONSTACK;
#endif
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = inner, .sa_flags = flags}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = outer, .sa_flags = flags}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = escape, .sa_flags = flags}, NULL);
    for (int i = 0; i < 5; i++) {
        plain();
        nested();
        guard();
    }
    MARK();
}
