// Three phases of the main thread, of which the last two are one function, and then a second thread.
#include <pthread.h>
#include <sys/prctl.h>

static volatile char memory[32 << 20];

__attribute__((noipa)) static void compute(void) {
    for (volatile int round = 0; round < 1000000; round++) {}
}

__attribute__((noipa)) static void walk(unsigned long size) {
    for (unsigned long step = 0; step < 1000000; step++) (void)memory[step * 4160 & (size - 1)];
}

static void *work(void *unused) {
    prctl(PR_SET_NAME, "worker");
    compute();
    return unused;
}

int main(void) {
    compute();
    for (volatile unsigned long size = 1024; size <= sizeof memory; size *= 32768) walk(size);
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    return pthread_join(thread, 0);
}
