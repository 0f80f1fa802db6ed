// A stand-in for firmware: each round sorts a block of a 64K array, hashes it into a table and passes on a summary.
//
//     work MILLIONS_OF_INSTRUCTIONS CORES
//
// The array does not fit a first-level cache. With THREADS the summaries go to a shared total; in a chain, to a FIFO.
#include <stdint.h>
#include <stdlib.h>

#define WORDS 16384
#define BLOCK 32
#define BUCKETS 512
#define ROUNDS_PER_MILLION 400

struct state {
    uint32_t words[WORDS], buckets[BUCKETS];
};

static int rounds, cores;

static __attribute__((noinline)) void sort(uint32_t *block) {
    for (int i = 1; i < BLOCK; i++) {
        uint32_t word = block[i];
        int at = i;
        for (; at > 0 && block[at - 1] > word; at--) block[at] = block[at - 1];
        block[at] = word;
    }
}

static __attribute__((noinline)) uint32_t scramble(uint32_t *block, uint32_t *buckets, uint32_t hash) {
    for (int i = 0; i < BLOCK; i++) {
        hash = (hash ^ block[i]) * 2654435761u + 1;
        buckets[hash >> 23]++;
        block[i] = hash ^ hash >> 15;
    }
    return hash;
}

#ifdef THREADS
#include <pthread.h>

static uint32_t total;

static uint32_t pass_on(uint32_t summary) {
    __atomic_fetch_add(&total, summary, __ATOMIC_RELAXED);
    return summary;
}
#else
static uintptr_t hart;

static uint32_t pass_on(uint32_t summary) {
#ifdef TO1_BASE
    if (hart > 0) summary += *(volatile uint32_t *)(TO1_BASE + 16 * (hart - 1));
    if (hart + 1 < (uintptr_t)cores) *(volatile uint32_t *)(TO1_BASE + 16 * hart) = summary;
#endif
    return summary;
}
#endif

static void *work(void *unused) {
    struct state *state = calloc(1, sizeof *state);
    uint32_t hash = 1;
    for (int round = 0; round < rounds; round++) {
        uint32_t *block = state->words + round * BLOCK % WORDS;
        sort(block);
        hash = pass_on(scramble(block, state->buckets, hash));
    }
    return unused;
}

int main(int argc, char **argv) {
    rounds = ROUNDS_PER_MILLION * atoi(argv[argc - 2]);
    cores = atoi(argv[argc - 1]);
#ifdef THREADS
    pthread_t threads[32];
    for (int i = 1; i < cores; i++) pthread_create(&threads[i], NULL, work, NULL);
    work(NULL);
    for (int i = 1; i < cores; i++) pthread_join(threads[i], NULL);
#else
    __asm__("csrr %0, mhartid" : "=r"(hart));
    work(NULL);
#endif
}
