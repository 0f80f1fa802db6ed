// Threads add to counters under a mutex, by compare-and-swap and atomically. With an argument, two of them deadlock.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define THREADS 6
#define LAPS 2000

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static long locked, swapped, added;
static volatile sig_atomic_t is_signalled;

static void *add(void *cpu) {
    for (int lap = 0; lap < LAPS; lap++) {
        pthread_mutex_lock(&first);
        locked++;
        pthread_mutex_unlock(&first);
        for (long old = 0; !__atomic_compare_exchange_n(&swapped, &old, old + 1, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {}
        __atomic_fetch_add(&added, 1, __ATOMIC_RELAXED);
    }
    *(int *)cpu = sched_getcpu();
    return NULL;
}

static void *lock_backwards(void *unused) {
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&first);
    return unused;
}

static void note_signal(int number) { is_signalled = number; }

static void *await_signal(void *unused) {
    while (!is_signalled) added++;
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    if (argc > 1) {
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_create(threads, NULL, lock_backwards, argv);
        pthread_mutex_lock(&first);
        pthread_barrier_wait(&barrier);
        pthread_mutex_lock(&second);
    }
    int cpus[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, add, &cpus[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), printf("%d ", cpus[i]);
    printf("of %ld: %ld %ld %ld\n", sysconf(_SC_NPROCESSORS_ONLN), locked, swapped, added);

    signal(SIGUSR1, note_signal);
    pthread_create(threads, NULL, await_signal, NULL);
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    usleep(200);
    clock_gettime(CLOCK_MONOTONIC, &after);
    pthread_kill(threads[0], SIGUSR1);
    pthread_join(threads[0], NULL);
    printf("slept %ld0 us; fork %s\n", (after.tv_nsec - before.tv_nsec) / 10000, fork() < 0 && errno == ENOSYS ? "fails" : "works");
}
