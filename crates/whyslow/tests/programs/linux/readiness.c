/* poll, select, epoll, eventfd, timerfd and signalfd. */
#include "check.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

int main(void) {
    int ends[2], counter = eventfd(0, 0), timer = timerfd_create(CLOCK_MONOTONIC, 0), poller = epoll_create1(0);
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    uint64_t count;
    FAILS(read(ends[0], &count, 1), EAGAIN);
    struct pollfd requests[] = {{ends[0], POLLIN}, {-1, POLLIN}, {99, POLLIN}};
    long before = milliseconds();
    CHECK(poll(requests, 2, 20) == 0 && milliseconds() - before >= 20);
    CHECK(write(ends[1], "x", 1) == 1 && poll(requests, 3, -1) == 2);
    CHECK(requests[0].revents == POLLIN && requests[1].revents == 0 && requests[2].revents == POLLNVAL);

    fd_set readable = {};
    FD_SET(ends[0], &readable);
    FD_SET(counter, &readable);
    CHECK(select(FD_SETSIZE, &readable, 0, 0, 0) == 1 && FD_ISSET(ends[0], &readable) && !FD_ISSET(counter, &readable));

    struct epoll_event events[2] = {{EPOLLIN, {.u64 = 1L << 40}}, {EPOLLIN, {.u64 = 2}}};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, counter, &events[0]) == 0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, timer, &events[1]) == 0 && epoll_wait(poller, events, 2, 1) == 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, 0) == 0);
    CHECK(epoll_wait(poller, events, 2, -1) == 1 && events[0].data.u64 == 2);
    CHECK(eventfd_write(counter, 3) == 0 && epoll_wait(poller, events, 2, -1) == 2);
    CHECK(events[0].data.u64 + events[1].data.u64 == (1L << 40) + 2);
    CHECK(read(timer, &count, 8) == 8 && count == 1 && eventfd_read(counter, &count) == 0 && count == 3);

#ifndef QEMU /* It keeps blocked signals to itself. */
    sigset_t set = block(SIGUSR1);
    struct pollfd signals = {signalfd(-1, &set, 0), POLLIN};
    struct signalfd_siginfo info;
    CHECK(poll(&signals, 1, 0) == 0 && sigqueue(getpid(), SIGUSR1, (union sigval){42}) == 0 && poll(&signals, 1, -1) == 1);
    CHECK(read(signals.fd, &info, sizeof info) == sizeof info && poll(&signals, 1, 0) == 0);
    CHECK(info.ssi_signo == SIGUSR1 && info.ssi_int == 42 && info.ssi_pid == getpid());
#endif
}
