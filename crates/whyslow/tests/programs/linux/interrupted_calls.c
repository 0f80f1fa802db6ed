/* A handler ends a call with EINTR, or restarts it under SA_RESTART. */
#include "check.h"

static int ends[2];

static void feed(int signal, siginfo_t *info, void *context) {
    CHECK(write(ends[1], "x", 1) == 1);
}

static void ring_soon(int flags) {
    handle(SIGALRM, feed, flags);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300000}, 0) == 0);
}

int main(void) {
    char byte;
    CHECK(pipe(ends) == 0);
    ring_soon(SA_RESTART);
    CHECK(read(ends[0], &byte, 1) == 1);
    ring_soon(0);
    FAILS(read(ends[0], &byte, 1), EINTR);
    ring_soon(SA_RESTART);
    struct timespec left;
    FAILS(nanosleep(&(struct timespec){100, 0}, &left), EINTR);
    CHECK(left.tv_sec > 50 && left.tv_sec < 100);
}
