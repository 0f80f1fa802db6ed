/* Each mode spins a known number of rounds in each region. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <whyslow_regions.h>

#include "spin.h"

static void inside(const char *name, long rounds) {
    WHYSLOW_BEGIN(name);
    spin(rounds);
    WHYSLOW_END(name);
}

static void recurse(int depth) {
    WHYSLOW_BEGIN("walk");
    spin(10);
    if (depth > 1) recurse(depth - 1);
    WHYSLOW_END("walk");
}

static void nest(long extra) {
    spin(70);
    for (int frame = 0; frame < 3; frame++) {
        WHYSLOW_BEGIN("frame");
        spin(100);
        inside("physics", 1000 + extra);
        inside("draw | <b>", 500);
        WHYSLOW_END("frame");
    }
    recurse(4);
    if (extra) inside("added", 50);
}

#ifdef __linux__
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t barrier;

static void *work(void *unused) {
    pthread_barrier_wait(&barrier);
    spin(200000);
    inside("task", 300000);
    return unused;
}

static void others(char *program) {
    pthread_t thread;
    pthread_barrier_init(&barrier, 0, 2);
    pthread_create(&thread, 0, work, 0);
    WHYSLOW_BEGIN("threads");
    pthread_barrier_wait(&barrier);
    spin(400000);
    pthread_join(thread, 0);
    WHYSLOW_END("threads");
    WHYSLOW_BEGIN("children");
    for (int child = 0; child < 2; child++) {
        if (fork() == 0) {
            spin(30);
            execl(program, program, "leaf", (char *)0);
        }
        wait(0);
    }
    WHYSLOW_END("children");
}
#endif

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[argc - 1] : "nest";
    if (!strcmp(mode, "slower")) {
        nest(200);
    } else if (!strcmp(mode, "leaf")) {
        inside("leaf", 20);
    } else if (!strcmp(mode, "careless")) {
        WHYSLOW_END("never begun");
        WHYSLOW_BEGIN("outer");
        WHYSLOW_BEGIN("inner");
        WHYSLOW_END("outer");
        WHYSLOW_BEGIN("forgotten");
        spin(60);
    } else if (!strcmp(mode, "many")) {
        char name[16];
        for (int number = 0; number < 70000; number++) {
            snprintf(name, sizeof name, "%d", number);
            inside(name, 1);
        }
#ifdef __linux__
    } else if (!strcmp(mode, "others")) {
        others(argv[0]);
    } else if (!strcmp(mode, "wait")) {
        puts("ready");
        fflush(stdout);
        inside("waited", getchar() + 2);
#endif
    } else {
        nest(0);
    }
    puts("done");
}
