/* Shared by the self-checking Linux programs, which exit with 0 when all is well. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), _exit(1)))
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))
#define PAGE 4096L
#define READ_WRITE (PROT_READ | PROT_WRITE)

static inline char *map(long bytes, int protection, int flags) {
    void *pages = mmap(0, bytes, protection, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return (char *)pages;
}

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(signal, &action, 0) == 0);
}

static inline sigset_t block(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    CHECK(sigprocmask(SIG_BLOCK, &set, 0) == 0);
    return set;
}

static inline pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, 0, function, argument) == 0);
    return thread;
}

static inline long join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return (long)result;
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static inline long milliseconds(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline void write_file(const char *path, const char *text, int mode) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
    CHECK(write(file, text, strlen(text)) == (long)strlen(text) && close(file) == 0);
}
