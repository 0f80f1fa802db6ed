/* Mutexes, condition variables, barriers, atomics, thread-local data and preemption. */
#include "check.h"

enum { THREADS = 4, ROUNDS = 20000 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static long locked, turn;
static _Atomic long swapped, arrived;
static __thread long own;

static void *work(void *number) {
    for (arrived++; arrived < THREADS;) continue;
    pthread_barrier_wait(&barrier);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&mutex);
        locked++;
        pthread_mutex_unlock(&mutex);
        for (long seen = swapped; !__atomic_compare_exchange_n(&swapped, &seen, seen + 1, 1, 5, 5);) continue;
        own++;
    }
    pthread_mutex_lock(&mutex);
    while (turn != (long)number) pthread_cond_wait(&changed, &mutex);
    printf("thread %ld\n", turn++);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return (void *)own;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, 0, THREADS);
    for (long index = 0; index < THREADS; index++) threads[index] = start(work, (void *)(THREADS - 1 - index));
    for (int index = 0; index < THREADS; index++) CHECK(join(threads[index]) == ROUNDS);
    CHECK(locked == THREADS * ROUNDS && swapped == locked && own == 0);

    struct timespec soon;
    clock_gettime(CLOCK_REALTIME, &soon);
    soon.tv_nsec = 999999999;
    pthread_mutex_lock(&mutex);
    CHECK(pthread_cond_timedwait(&changed, &mutex, &soon) == ETIMEDOUT);
}
