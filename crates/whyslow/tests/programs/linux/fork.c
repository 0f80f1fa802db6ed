/* Children have their own memory, and signal, stop, share locks with and report to their parent. */
#include "check.h"
#include <semaphore.h>

static volatile int sender, ended, copied;

static void note(int signal, siginfo_t *info, void *context) {
    *(signal == SIGCHLD ? &ended : &sender) = info->si_pid;
}

static void *fork_from_thread(void *unused) {
    pid_t child = fork();
    if (child == 0) abort();
    return (void *)(long)status_of(child);
}

int main(void) {
    handle(SIGUSR1, note, 0), handle(SIGCHLD, note, SA_RESTART);
    block(SIGUSR1);
    sem_t *semaphore = (sem_t *)map(PAGE, READ_WRITE, MAP_SHARED);
    CHECK(sem_init(semaphore, 1, 0) == 0);
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        copied = 1;
        CHECK(getppid() == parent && kill(parent, SIGUSR1) == 0 && sem_wait(semaphore) == 0);
        sigsuspend(&(sigset_t){});
        exit(sender == parent ? 42 : 1);
    }
    sigsuspend(&(sigset_t){});
    CHECK(sender == child && usleep(10000) == 0 && sem_post(semaphore) == 0 && kill(child, SIGUSR1) == 0);
    CHECK(status_of(child) == W_EXITCODE(42, 0) && ended == child && !copied);

    if ((child = fork()) == 0)
        for (raise(SIGSTOP);;) continue;
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    CHECK(kill(child, SIGCONT) == 0 && kill(child, SIGTERM) == 0 && status_of(child) == SIGTERM);
    CHECK(WTERMSIG(join(start(fork_from_thread, 0))) == SIGABRT);
    FAILS(wait(0), ECHILD);
}
