/* Masks, queued signals, their order, and waiting for them. */
#include "check.h"

static volatile int log_[8], count;

static void record(int signal, siginfo_t *info, void *context) {
    log_[count++] = info->si_code == SI_QUEUE ? info->si_value.sival_int : signal;
}

static void *await(void *set) {
    return (void *)(long)sigwaitinfo(set, 0);
}

int main(void) {
    handle(SIGUSR1, record, 0);
    handle(SIGUSR2, record, SA_RESETHAND);
    handle(SIGRTMIN, record, 0);
    sigset_t none = {}, pending, first = block(SIGUSR1);
    block(SIGUSR2);
    raise(SIGUSR1), raise(SIGUSR1), raise(SIGUSR2);
    CHECK(count == 0 && sigprocmask(SIG_SETMASK, &none, 0) == 0);
    CHECK(count == 2 && log_[0] + log_[1] == SIGUSR1 + SIGUSR2 && signal(SIGUSR2, SIG_IGN) == SIG_DFL);

    block(SIGRTMIN);
    for (int value = 100; value < 103; value++) CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){value}) == 0);
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGRTMIN) && sigprocmask(SIG_SETMASK, &first, 0) == 0);
    CHECK(count == 5 && log_[2] == 100 && log_[3] == 101 && log_[4] == 102);

    raise(SIGUSR1);
    FAILS(sigsuspend(&none), EINTR);
    CHECK(count == 6 && sigprocmask(SIG_BLOCK, 0, &pending) == 0 && sigismember(&pending, SIGUSR1));
    FAILS(sigtimedwait(&first, 0, &(struct timespec){0, 1000000}), EAGAIN);
    pthread_t waiter = start(await, &first);
    CHECK(usleep(1000) == 0 && kill(getpid(), SIGUSR1) == 0 && join(waiter) == SIGUSR1 && count == 6);

    int ends[2];
    handle(SIGPIPE, record, 0);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
    FAILS(write(ends[1], "x", 1), EPIPE);
    CHECK(log_[6] == SIGPIPE);
}
