// Spends known amounts of CPU time under known stacks. Its first argument says how.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))
#define FOR_MS(length) for (long end = used_ms() + (length); used_ms() < end;)
#define FOREVER 600000

static volatile unsigned long sink;

static long used_ms(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void mix(long value) { sink += value * value; }

SEPARATE void leaf(long ms) {
    FOR_MS(ms) for (long turn = 0; turn < 100000; turn++) mix(turn);
}

SEPARATE void *in_thread(void *ms) {
    pthread_setname_np(pthread_self(), "helper");
    leaf((long)ms);
    return 0;
}

SEPARATE void in_child(long ms) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    leaf(ms);
    _exit(0);
}

SEPARATE void family(long ms) {
    if (fork() == 0) in_child(3 * ms);
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, (void *)(2 * ms));
    puts("started");
    fflush(stdout);
    leaf(ms);
    pthread_join(thread, 0);
    wait(0);
}

SEPARATE void descend(int levels) {
    volatile char room[200];
    room[0] = levels;
    levels ? descend(levels - 1) : leaf(200);
    sink += room[0];
}

SEPARATE __attribute__((force_align_arg_pointer)) void realigned(int length) {
    volatile char aligned __attribute__((aligned(64))) = 0, varying[length];
    leaf(200);
    sink += aligned + varying[0];
}

SEPARATE void on_signal(int signal) { leaf(200); }

SEPARATE void read_clock(void) {
    struct timespec now;
    FOR_MS(200) for (int turn = 0; turn < 10000; turn++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

SEPARATE void call_kernel(void) {
    FOR_MS(200) for (int turn = 0; turn < 1000; turn++) getppid();
}

SEPARATE void run_generated(void) {
    // push %rbp; mov %rsp, %rbp; back: dec %rdi; jnz back; pop %rbp; ret
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx generated\n", (unsigned long)code, sizeof loop);
    fclose(map);
    puts(path);
    FOR_MS(200) ((void (*)(long))code)(1000000);
}

// Overflows one CPU's buffer, and ends before there is room in it again.
SEPARATE void stall_parent(void) {
    pid_t parent = getppid();
    cpu_set_t here = {0};
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    kill(parent, SIGSTOP);
    leaf(1200);
    kill(parent, SIGCONT);
}

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    if (!strcmp(mode, "family")) family(count > 2 ? atol(arguments[2]) : FOREVER);
    if (!strcmp(mode, "deep")) descend(atoi(arguments[2]));
    if (!strcmp(mode, "realigned")) realigned(count);
    if (!strcmp(mode, "signal")) signal(SIGUSR1, on_signal), raise(SIGUSR1);
    if (!strcmp(mode, "clock")) read_clock();
    if (!strcmp(mode, "kernel")) call_kernel();
    if (!strcmp(mode, "generated")) run_generated();
    if (!strcmp(mode, "load")) ((void (*)(long))dlsym(dlopen(arguments[2], RTLD_NOW), "leaf"))(200);
    if (!strcmp(mode, "stall")) stall_parent();
    return 0;
}
