// Four threads count the numbers that they draw. Each has a tally of its own, but the tallies share a cache line.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#define THREADS 4
#define DRAWS 50000

static struct tally {
#ifdef PADDED
    _Alignas(64)
#endif
    volatile long small;
} tallies[THREADS] __attribute__((aligned(64)));

static void *count(void *argument) {
    struct tally *tally = argument;
    uint32_t state = 1 + (tally - tallies);
    for (int i = 0; i < DRAWS; i++) {
        state = state * 1664525 + 1013904223;
        tally->small += state < 1u << 30;
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 1; i < THREADS; i++) pthread_create(&threads[i], NULL, count, &tallies[i]);
    count(&tallies[0]);
    long total = tallies[0].small;
    for (int i = 1; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += tallies[i].small;
    }
    printf("%ld of %d were small\n", total, THREADS * DRAWS);
}
