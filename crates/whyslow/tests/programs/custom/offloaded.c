// Calls `work` in awkward ways. It prints the same whether or not an accelerator replaces that.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

enum way { PLAIN, PRINT, RECURSE, LEAP, SIGNAL };
static jmp_buf landing;
static volatile int signals;

FUNCTION void on_signal(int number) { signals += number; }

FUNCTION unsigned helper(unsigned sum, int step) { return sum * 31 + step; }

FUNCTION unsigned work(enum way way, int length) {
    unsigned sum = way;
    for (int step = 0; step < length; step++) sum = helper(sum, step);
    if (way == PRINT && write(1, "inside\n", 7) != 7) return 0;
    if (way == RECURSE && length > 0) sum ^= work(way, length - 1);
    if (way == LEAP) longjmp(landing, 1);
    if (way == SIGNAL) raise(SIGUSR1);
    return helper(sum, signals) + 1;
}

FUNCTION unsigned tail(int length) { return work(PLAIN, length); }

FUNCTION void *thread(void *result) {
    *(unsigned *)result = work(PLAIN, 200000);
    return 0;
}

FUNCTION unsigned afterwards(void) {
    unsigned sum = 0;
    for (volatile int step = 0; step < 1000; step++) sum += step;
    return sum;
}

// Seven calls, of 400,050 steps between them.
int main(void) {
    signal(SIGUSR1, on_signal);
    unsigned sum = work(PRINT, 10), other;
    sum += work(RECURSE, 10);
    sum += tail(10);
    if (!setjmp(landing)) work(LEAP, 10);
    sum += work(SIGNAL, 10);
    pthread_t id;
    pthread_create(&id, 0, thread, &other);
    sum += work(PLAIN, 200000);
    pthread_join(id, 0);
    printf("%u %u %d %u\n", sum, other, signals, afterwards());
}
