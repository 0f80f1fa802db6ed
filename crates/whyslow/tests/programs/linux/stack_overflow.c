/* An overflow of the stack is caught on the alternate stack. */
#include "check.h"
#include <setjmp.h>

static char alternate[1 << 16];
static sigjmp_buf escape;

static void leave(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    CHECK((size_t)((char *)&stack - alternate) < sizeof alternate);
    CHECK(sigaltstack(0, &stack) == 0 && stack.ss_flags == SS_ONSTACK);
    siglongjmp(escape, 1);
}

static int descend(volatile char *above) {
    volatile char frame[1000];
    frame[0] = *above;
    return descend(frame) + frame[0];
}

int main(void) {
    CHECK(sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, 0) == 0);
    handle(SIGSEGV, leave, SA_ONSTACK);
    for (volatile int round = 0; round < 2; round++)
        if (!sigsetjmp(escape, 1)) return descend(alternate) | 1;
}
