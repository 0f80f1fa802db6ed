/* Cancellation, a robust mutex whose owner dies, and a main thread that leaves first. */
#include "check.h"

static pthread_mutex_t mutex;

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
}

static void *die_holding_mutex(void *unused) {
    return (void *)(long)pthread_mutex_lock(&mutex);
}

static void *outlive(void *main_thread) {
    CHECK(join((pthread_t)main_thread) == 7);
    puts("last");
    return 0;
}

int main(void) {
    pthread_t sleeper = start(sleep_for_ever, 0);
    usleep(1000);
    CHECK(pthread_cancel(sleeper) == 0 && join(sleeper) == (long)PTHREAD_CANCELED);
#ifndef QEMU /* It has no robust lists. */
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &robust);
    CHECK(join(start(die_holding_mutex, 0)) == 0 && pthread_mutex_lock(&mutex) == EOWNERDEAD);
#endif
    start(outlive, (void *)pthread_self());
    pthread_exit((void *)7);
}
