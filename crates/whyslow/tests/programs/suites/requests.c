/* Work for Callgrind's options and client requests, by mode. */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "spin.h"

#define FUNCTION __attribute__((noipa))

static jmp_buf escape;
static char from[1 << 20], to[1 << 20];
static volatile long counts[64];

FUNCTION void job_plain(void) {
    spin(1000);
    counts[0]++;
}

FUNCTION void job_recursive(int depth) {
    spin(100);
    if (depth) job_recursive(depth - 1);
    counts[1]++;
}

FUNCTION void job_tail(void) { spin(2000); }

FUNCTION void job_escaping(void) {
    spin(3000);
    longjmp(escape, 1);
}

FUNCTION void job_memory(size_t bytes) {
    for (size_t size = 100; size < bytes; size *= 3) {
        memset(from, (int)size, size);
        memcpy(to, from, size);
    }
    for (size_t at = 0; at < bytes; at += 64) {
        long *count = (long *)&counts[(unsigned char)to[at] % 64];
        __asm__ volatile("addq $1, %0" : "+m"(*count));
    }
}

/* A match inside a match turns collection off again. */
FUNCTION void job_nesting(void) {
    spin(400);
    job_plain();
    spin(500);
    counts[2]++;
}

static void *work(void *unused) {
    spin(50000);
    job_plain();
    return unused;
}

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    if (!strcmp(mode, "jobs")) {
        job_plain();
        spin(90000);
        job_recursive(5);
        job_tail();
        if (!setjmp(escape)) job_escaping();
        spin(90000);
        job_memory(sizeof to);
        job_nesting();
    } else if (!strcmp(mode, "dumps")) {
        spin(5000);
        for (long rounds = 1000; rounds <= 3000; rounds += 1000) {
            CALLGRIND_ZERO_STATS;
            CALLGRIND_START_INSTRUMENTATION;
            spin(rounds);
            CALLGRIND_STOP_INSTRUMENTATION;
            spin(70000);
            CALLGRIND_DUMP_STATS_AT(rounds == 2000 ? "second" : "odd");
        }
        CALLGRIND_START_INSTRUMENTATION;
        spin(4000);
        CALLGRIND_DUMP_STATS;
        spin(6000);
        CALLGRIND_STOP_INSTRUMENTATION;
    } else if (!strcmp(mode, "toggles")) {
        for (int round = 0; round < 2; round++) {
            spin(9000);
            CALLGRIND_TOGGLE_COLLECT;
            spin(1500);
            CALLGRIND_TOGGLE_COLLECT;
        }
    } else if (!strcmp(mode, "threads")) {
        pthread_t thread;
        pthread_create(&thread, 0, work, 0);
        job_tail();
        pthread_join(thread, 0);
    } else if (!strcmp(mode, "children")) {
        if (fork() == 0) execl(argv[0], argv[0], "child", (char *)0);
        wait(0);
        job_tail();
    } else {
        job_plain();
    }
    printf("on valgrind: %d\n", (int)RUNNING_ON_VALGRIND);
    return 3;
}
