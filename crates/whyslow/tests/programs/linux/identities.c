/* What is a thread's or a process's own: its number, name, clock and locks. */
#include "check.h"
#include <netinet/in.h>
#include <pty.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

static pthread_barrier_t barrier;
static volatile int ticks;

static void tick(int signal, siginfo_t *info, void *context) { ticks++; }

static void *read_own_name(void *unused) {
    char name[16] = {};
    pthread_barrier_wait(&barrier);
    CHECK(read(open("/proc/thread-self/comm", O_RDONLY), name, sizeof name) == 7 && !strcmp(name, "worker\n"));
    CHECK(prctl(PR_GET_NAME, name) == 0 && !strcmp(name, "worker"));
    return 0;
}

static void one_thread_names_another(void) {
    pthread_barrier_init(&barrier, 0, 2);
    pthread_t thread = start(read_own_name, 0);
    CHECK(pthread_setname_np(thread, "worker") == 0);
    pthread_barrier_wait(&barrier);
    join(thread);
}

static void *lock_and_leave(void *lock) {
    CHECK(pthread_mutex_lock(lock) == 0);
    _exit(0);
}

static void a_robust_lock_outlives_its_process(void) {
    pthread_mutex_t *lock = (pthread_mutex_t *)map(PAGE, READ_WRITE, MAP_SHARED);
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &kind);
    for (int way = 0; way < 3; way++) {
        pid_t child = fork();
        if (child == 0) {
            if (way == 0) join(start(lock_and_leave, lock));
            CHECK(pthread_mutex_lock(lock) == 0);
            if (way == 1) raise(SIGTERM);
            execl("/proc/self/exe", "program", "leave", (char *)0);
        }
        status_of(child);
        CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD && pthread_mutex_consistent(lock) == 0);
        CHECK(pthread_mutex_unlock(lock) == 0);
    }
    /* musl asks this before it makes any. */
    void *head;
    size_t bytes;
    CHECK(syscall(SYS_get_robust_list, 0, &head, &bytes) == 0 && head && bytes == 24);
}

static void *tell_number(void *place) {
    *(int *)place = gettid();
    return 0;
}

static void threads_of_two_processes_differ_in_number(void) {
    int *numbers = (int *)map(PAGE, READ_WRITE, MAP_SHARED);
    pid_t child = fork();
    join(start(tell_number, numbers + !child));
    if (child == 0) _exit(0);
    CHECK(status_of(child) == 0 && numbers[0] != numbers[1]);
}

static timer_t timer_of_this_thread(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF};
    CHECK(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, 0) == 0);
    return timer;
}

static void *compute(void *unused) {
    struct timespec used = {};
    while (used.tv_nsec < 8000000) {
        for (volatile int step = 0; step < 10000; step++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return 0;
}

static void a_threads_timer_ignores_the_others(void) {
    handle(SIGPROF, tick, 0);
    timer_t timer = timer_of_this_thread();
    join(start(compute, 0));
    CHECK(ticks == 0);
    while (ticks == 0) {}
    CHECK(timer_delete(timer) == 0);
}

static void a_child_can_set_its_parents_timerfd(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    uint64_t expiries;
    pid_t child = fork();
    if (child == 0) {
        CHECK(timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000}, 0) == 0);
        _exit(read(timer, &expiries, 8) != 8 || timerfd_create(CLOCK_MONOTONIC, 0) < 0);
    }
    CHECK(status_of(child) == 0);
}

static void credentials_name_this_process(void) {
    int ends[2];
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control = {{CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS}};
    struct ucred *sender = (struct ucred *)CMSG_DATA(&control.header);
    struct msghdr message = {0, 0, &(struct iovec){(char[1]){}, 1}, 1, &control, sizeof control};
    *sender = (struct ucred){getpid(), getuid(), getgid()};
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0);
    CHECK(sendmsg(ends[0], &message, 0) == 1);
    sender->pid = 0;
    CHECK(recvmsg(ends[1], &message, 0) == 1 && sender->pid == getpid());
    int peer, peer_pidfd = 77;
    if (getsockopt(ends[0], SOL_SOCKET, peer_pidfd, &peer, &(socklen_t){sizeof peer}) == 0)
        CHECK(syscall(SYS_pidfd_send_signal, peer, 0, 0, 0) == 0);
}

static void a_descriptor_has_an_owner_and_a_signal(void) {
    int ends[2];
    siginfo_t info;
    sigset_t set = block(SIGRTMIN);
    CHECK(pipe(ends) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_GETOWN) == getpid());
    CHECK(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}) == 0);
    CHECK(fcntl(ends[0], F_SETSIG, SIGRTMIN) == 0 && fcntl(ends[0], F_GETSIG) == SIGRTMIN);
    CHECK(fcntl(ends[0], F_SETFL, O_ASYNC) == 0 && write(ends[1], "x", 1) == 1);
    CHECK(sigwaitinfo(&set, &info) == SIGRTMIN && info.si_fd == ends[0] && fcntl(ends[0], F_SETFL, 0) == 0);
}

static void the_scheduler_tells_its_turn(void) {
    struct timespec turn;
    CHECK(sched_rr_get_interval(0, &turn) == 0 && turn.tv_sec == 0);
}

static volatile int flood_ended;

static void *yield_meanwhile(void *unused) {
    while (!flood_ended) sched_yield();
    return 0;
}

static void *flood(void *descriptor) {
    static char page[PAGE];
    block(SIGPIPE);
    while (write(*(int *)descriptor, page, PAGE) > 0) {}
    flood_ended = 1;
    return (void *)(long)errno;
}

static void sigpipe_goes_to_the_writer(void) {
    int ends[2];
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR && pipe(ends) == 0);
    pthread_t bystander = start(yield_meanwhile, 0), writer = start(flood, &ends[1]);
    CHECK(usleep(1000) == 0 && close(ends[0]) == 0 && join(writer) == EPIPE && join(bystander) == 0);
}

static void a_job_that_blocks_sigttou_takes_the_terminal(void) {
    int outer, inner, status;
    CHECK(openpty(&outer, &inner, 0, 0, 0) == 0);
    pid_t shell = fork();
    if (shell == 0) {
        CHECK(setsid() > 0 && ioctl(inner, TIOCSCTTY, 0) == 0 && signal(SIGTTOU, SIG_DFL) != SIG_ERR);
        block(SIGTTOU);
        pid_t job = fork();
        if (job == 0) _exit(setpgid(0, 0) || tcsetpgrp(inner, getpid()));
        _exit(waitpid(job, &status, WUNTRACED) != job || status != 0);
    }
    CHECK(status_of(shell) == 0);
}

static void a_signalfd_is_ready_for_its_own_process(void) {
    sigset_t set = block(SIGUSR1);
    struct pollfd request = {signalfd(-1, &set, 0), POLLIN};
    CHECK(raise(SIGUSR1) == 0);
    pid_t child = fork();
    if (child == 0) _exit(poll(&request, 1, 0) != 0 || raise(SIGUSR1) != 0 || poll(&request, 1, 0) != 1);
    CHECK(status_of(child) == 0 && poll(&request, 1, 0) == 1 && sigwaitinfo(&set, 0) == SIGUSR1);
}

/* Only root can try this. The folder where whyslow started is closed to the new user. */
static void a_daemon_may_give_up_root(void) {
    char path[2];
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    CHECK(chmod(".", 0700) == 0);
    pid_t child = fork();
    if (child == 0) {
        if (chdir("/") || setresuid(-1, 65534, -1)) _exit(0);
        CHECK(getcwd(path, sizeof path));
        CHECK(bind(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
        _exit(setresuid(-1, 0, -1));
    }
    CHECK(status_of(child) == 0);
}

/* Each step executes the next. A timer that went on would make the wait for the child unrepeatable. */
static int take_step(const char *step) {
    if (!strcmp(step, "exec-with-timer")) {
        struct timespec often = {.tv_nsec = 1000000};
        timerfd_settime(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), 0, &(struct itimerspec){often, often}, 0);
        execl("/proc/self/exe", "program", "wait", (char *)0);
    }
    pid_t child = strcmp(step, "wait") ? 0 : fork();
    return child ? status_of(child) : usleep(10000);
}

int main(int count, char **arguments) {
    if (count > 1) return take_step(arguments[1]);
    one_thread_names_another();
    a_robust_lock_outlives_its_process();
    threads_of_two_processes_differ_in_number();
    a_threads_timer_ignores_the_others();
    a_child_can_set_its_parents_timerfd();
    credentials_name_this_process();
    a_descriptor_has_an_owner_and_a_signal();
    the_scheduler_tells_its_turn();
    sigpipe_goes_to_the_writer();
    a_job_that_blocks_sigttou_takes_the_terminal();
    a_signalfd_is_ready_for_its_own_process();
    a_daemon_may_give_up_root();
}
