/* Calls that must wait, or must not, where the manual has a rule of its own for them. */
#include "check.h"
#include <netinet/in.h>
#include <pty.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <termios.h>

static volatile int handled, writer_came;

static void note(int signal, siginfo_t *info, void *context) { handled++; }

static void select_stops_at_the_table_of_descriptors(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = 2048;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    fd_set sets[2];
    FD_ZERO(&sets[0]);
    memset(&sets[1], 0xff, sizeof sets[1]);
    CHECK(select(2048, &sets[0], 0, 0, &(struct timeval){}) == 0 && FD_ISSET(0, &sets[1]));
}

static void select_takes_seconds_among_the_microseconds(void) {
#ifdef SYS_select
    fd_set output = {};
    FD_SET(1, &output);
    CHECK(syscall(SYS_select, 2, 0, &output, 0, &(struct timeval){0, 2500000}) == 1);
#endif
}

static void a_poll_without_waiting_lets_a_signal_in(void) {
    sigset_t none = {};
    handle(SIGUSR1, note, 0);
    block(SIGUSR1);
    CHECK(raise(SIGUSR1) == 0);
    FAILS(ppoll(0, 0, &(struct timespec){}, &none), EINTR);
    CHECK(handled == 1 && raise(SIGUSR1) == 0);
    FAILS(pselect(0, 0, 0, 0, &(struct timespec){}, &none), EINTR);
    CHECK(handled == 2);
}

static void a_raw_terminal_has_its_own_timeout(void) {
    int outer, inner;
    char byte;
    struct termios mode;
    CHECK(openpty(&outer, &inner, 0, 0, 0) == 0 && tcgetattr(inner, &mode) == 0);
    cfmakeraw(&mode);
    for (int tenths = 0; tenths < 2; tenths++) {
        mode.c_cc[VMIN] = 0, mode.c_cc[VTIME] = tenths;
        long before = milliseconds();
        CHECK(tcsetattr(inner, TCSANOW, &mode) == 0 && read(inner, &byte, 1) == 0);
        CHECK(milliseconds() - before >= 80 * tenths);
    }
    if (fork() == 0) _exit(usleep(150000) || write(inner, "x", 1) != 1);
    CHECK(read(outer, &byte, 1) == 1 && wait(0) > 0);
}

static void *open_for_writing(void *unused) {
    CHECK(usleep(20000) == 0);
    writer_came = 1;
    return (void *)(long)open("fifo", O_WRONLY);
}

static void a_named_pipe_opens_once_it_has_a_writer(void) {
    unlink("fifo");
    CHECK(mkfifo("fifo", 0600) == 0);
    handle(SIGALRM, note, 0);
    CHECK(ualarm(20000, 20000) == 0);
    FAILS(open("fifo", O_RDONLY), EINTR);
    ualarm(0, 0);
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pthread_t writer = start(open_for_writing, 0);
    CHECK(open("fifo", O_RDONLY) >= 0 && writer_came && join(writer) >= 0 && unlink("fifo") == 0);
}

static void errors_are_never_waited_for(void) {
    char byte;
    FAILS(recv(socket(AF_INET, SOCK_DGRAM, 0), &byte, 1, MSG_ERRQUEUE), EAGAIN);
}

static void a_signalfd_gives_all_that_fit(void) {
    sigset_t set = block(SIGRTMIN);
    struct signalfd_siginfo records[2];
    int signals = signalfd(-1, &set, 0);
    CHECK(raise(SIGRTMIN) == 0 && raise(SIGRTMIN) == 0 && raise(SIGRTMIN) == 0);
    CHECK(read(signals, records, sizeof records) == sizeof records && records[1].ssi_signo == SIGRTMIN);
    CHECK(read(signals, records, sizeof records) == sizeof records[0]);
}

static void no_queued_signal_is_lost(void) {
    sigset_t set = block(SIGRTMIN + 1);
    int queued = 0;
    while (queued < 5000 && sigqueue(getpid(), SIGRTMIN + 1, (union sigval){}) == 0) queued++;
    CHECK(queued == 5000 || errno == EAGAIN);
    while (queued--) CHECK(sigtimedwait(&set, 0, &(struct timespec){}) == SIGRTMIN + 1);
}

static volatile int released;

static void *take_lock(void *lock) {
    CHECK(pthread_mutex_lock(lock) == 0 && released && pthread_mutex_unlock(lock) == 0);
    return 0;
}

static void a_signal_does_not_hand_over_a_lock(void) {
    pthread_mutex_t lock;
    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0 && pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT) == 0);
    CHECK(pthread_mutex_init(&lock, &kind) == 0 && pthread_mutex_lock(&lock) == 0);
    handle(SIGUSR2, note, 0);
    pthread_t thread = start(take_lock, &lock);
    CHECK(usleep(20000) == 0 && pthread_kill(thread, SIGUSR2) == 0 && usleep(20000) == 0);
    released = 1;
    CHECK(pthread_mutex_unlock(&lock) == 0 && join(thread) == 0);
}

static void *read_some(void *descriptor) {
    char bytes[8];
    return (void *)read(*(int *)descriptor, bytes, sizeof bytes);
}

static void a_waiting_call_outlasts_its_descriptor(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pthread_t reader = start(read_some, ends);
    CHECK(usleep(100000) == 0 && shutdown(ends[0], SHUT_RDWR) == 0 && close(ends[0]) == 0 && join(reader) == 0);
    CHECK(pipe(ends) == 0);
    reader = start(read_some, ends);
    CHECK(usleep(100000) == 0 && close(ends[0]) == 0 && open("/dev/zero", O_RDONLY) == ends[0] && usleep(1000) == 0);
    CHECK(write(ends[1], "x", 1) == 1 && join(reader) == 1);
}

static char plenty[1 << 18];

static void *read_plenty(void *descriptor) {
    char bytes[1000];
    for (long left = sizeof plenty; left > 0;) left -= read(*(int *)descriptor, bytes, sizeof bytes);
    return 0;
}

static void a_write_waits_only_when_there_is_no_room(void) {
    int ends[2];
    struct termios mode;
    CHECK(pipe(ends) == 0);
    for (int room = fcntl(ends[1], F_GETPIPE_SZ); room > 0; room -= 64) CHECK(write(ends[1], plenty, 64) == 64);
    CHECK(openpty(&ends[0], &ends[1], 0, 0, 0) == 0 && tcgetattr(ends[1], &mode) == 0);
    cfmakeraw(&mode);
    CHECK(tcsetattr(ends[1], TCSANOW, &mode) == 0);
    pthread_t reader = start(read_plenty, ends);
    CHECK(write(ends[1], plenty, sizeof plenty) == sizeof plenty && join(reader) == 0);
}

static void sendfile_returns_what_fits_in_a_pipe(void) {
    int ends[2], file = open("plenty", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(pipe(ends) == 0 && write(file, plenty, sizeof plenty) == sizeof plenty);
    CHECK(sendfile(ends[1], file, &(off_t){0}, sizeof plenty) == fcntl(ends[1], F_GETPIPE_SZ));
}

static void a_disarmed_alarm_has_no_interval(void) {
    struct itimerval setting = {.it_interval.tv_sec = 1};
    CHECK(setitimer(ITIMER_REAL, &setting, 0) == 0 && getitimer(ITIMER_REAL, &setting) == 0);
    CHECK(setting.it_interval.tv_sec == 0);
}

static void timers_that_share_a_signal_all_report(void) {
    sigset_t set = block(SIGVTALRM);
    for (int index = 0; index < 2; index++) {
        timer_t timer;
        CHECK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGVTALRM}, &timer) == 0);
        CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000}, 0) == 0);
    }
    CHECK(usleep(10000) == 0);
    for (int index = 0; index < 2; index++) CHECK(sigtimedwait(&set, 0, &(struct timespec){1}) == SIGVTALRM);
}

static void *send_the_rest(void *descriptor) {
    CHECK(usleep(20000) == 0 && write(*(int *)descriptor, "cd", 2) == 2);
    return 0;
}

static void a_peek_can_wait_for_all(void) {
    char text[8];
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &length) == 0 && connect(client, (void *)&address, length) == 0);
    int server = accept(listener, 0, 0);
    CHECK(write(client, "ab", 2) == 2);
    pthread_t sender = start(send_the_rest, &client);
    CHECK(recv(server, text, 4, MSG_PEEK | MSG_WAITALL) == 4 && join(sender) == 0);
    CHECK(close(client) == 0 && recv(server, text, 8, MSG_PEEK | MSG_WAITALL) == 4);
}

int main(void) {
    select_stops_at_the_table_of_descriptors();
    select_takes_seconds_among_the_microseconds();
    a_poll_without_waiting_lets_a_signal_in();
    a_raw_terminal_has_its_own_timeout();
    a_named_pipe_opens_once_it_has_a_writer();
    errors_are_never_waited_for();
    a_signalfd_gives_all_that_fit();
    no_queued_signal_is_lost();
    a_signal_does_not_hand_over_a_lock();
    a_waiting_call_outlasts_its_descriptor();
    a_write_waits_only_when_there_is_no_room();
    sendfile_returns_what_fits_in_a_pipe();
    a_disarmed_alarm_has_no_interval();
    timers_that_share_a_signal_all_report();
    a_peek_can_wait_for_all();
}
