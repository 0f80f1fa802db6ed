/* A thread whose alternate signal stack lies above its own. Its handler returns, or leaves by siglongjmp. */
#include "check.h"
#include <setjmp.h>

enum { BYTES = 256 << 10, ROUNDS = 50 };

static char *memory;
static sigjmp_buf escape;

__attribute__((noipa)) void in_handler(char *local) { CHECK(local > memory + BYTES && local < memory + 2 * BYTES); }
__attribute__((noipa)) void afterwards(char *local) { CHECK(local > memory && local < memory + BYTES); }

void handler(int signal, siginfo_t *info, void *context) {
    in_handler(&(char){0});
    if (signal == SIGUSR2) siglongjmp(escape, 1);
}

void *worker(void *unused) {
    CHECK(sigaltstack(&(stack_t){memory + BYTES, 0, BYTES}, 0) == 0);
    for (volatile int round = 0; round < ROUNDS; round++) {
        if (!sigsetjmp(escape, 1)) raise(round % 2 ? SIGUSR1 : SIGUSR2);
        afterwards(&(char){0});
    }
    return 0;
}

int main(void) {
    memory = map(2 * BYTES, READ_WRITE, MAP_PRIVATE);
    handle(SIGUSR1, handler, SA_ONSTACK), handle(SIGUSR2, handler, SA_ONSTACK);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstack(&attributes, memory, BYTES) == 0);
    CHECK(pthread_create(&thread, &attributes, worker, 0) == 0);
    return join(thread);
}
