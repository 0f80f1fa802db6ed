/* Calls that must wait, or must not, where the manual has a rule of its own for them. */
#include "check.h"
#include <netinet/in.h>
#include <pty.h>
#include <sys/resource.h>
#include <sys/select.h>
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

int main(void) {
    select_stops_at_the_table_of_descriptors();
    select_takes_seconds_among_the_microseconds();
    a_poll_without_waiting_lets_a_signal_in();
    a_raw_terminal_has_its_own_timeout();
    a_named_pipe_opens_once_it_has_a_writer();
    errors_are_never_waited_for();
    a_signalfd_gives_all_that_fit();
    no_queued_signal_is_lost();
}
