/* splice and its relatives, extended attributes, pidfds, terminals and priority-inheriting mutexes. */
#include "check.h"
#include <net/if.h>
#include <pty.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/xattr.h>

static int first[2], second[2];
static pthread_mutex_t lock;
static volatile int inside;

static void *feed(void *unused) {
    CHECK(usleep(1000) == 0 && vmsplice(first[1], &(struct iovec){"spliced", 8}, 1, 0) == 8);
    return 0;
}

static void *contend(void *unused) {
    for (int round = 0; round < 5; round++) {
        CHECK(pthread_mutex_lock(&lock) == 0 && !inside++ && usleep(100) == 0);
        CHECK(!--inside && pthread_mutex_unlock(&lock) == 0);
    }
    return 0;
}

int main(void) {
    char text[16];
    int file = open("file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    FAILS(syscall(SYS_statx, 0, 0, 0, STATX_BASIC_STATS, 0), EFAULT);
    CHECK(pipe(first) == 0 && pipe(second) == 0);
    FAILS(splice(first[0], 0, file, 0, 8, SPLICE_F_NONBLOCK), EAGAIN);
    pthread_t feeder = start(feed, 0);
    CHECK(tee(first[0], second[1], 99, 0) == 8 && splice(first[0], 0, file, &(loff_t){2}, 99, 0) == 8);
    CHECK(read(second[0], text, 16) == 8 && !strcmp(text, "spliced") && join(feeder) == 0);
    CHECK(preadv2(file, &(struct iovec){text, 16}, 1, 5, 0) == 5 && !strcmp(text, "iced"));

    if (setxattr("file", "user.note", "text", 5, 0) == 0) {
        CHECK(flistxattr(file, text, 16) == 10 && getxattr("file", text, text, 16) == 5 && !strcmp(text, "text"));
        CHECK(removexattr("file", "user.note") == 0);
    } else {
        CHECK(errno == ENOTSUP);
    }

    pid_t child = fork();
    if (child == 0) pause();
    int niceness = getpriority(PRIO_PROCESS, 0);
    CHECK(setpriority(PRIO_PROCESS, child, 19) == 0 && getpriority(PRIO_PROCESS, 0) == niceness);
    int process = syscall(SYS_pidfd_open, child, 0);
    siginfo_t ending;
    CHECK(syscall(SYS_pidfd_send_signal, process, SIGTERM, 0, 0) == 0);
    CHECK(poll(&(struct pollfd){process, POLLIN}, 1, -1) == 1 && waitid(P_PIDFD, process, &ending, WEXITED) == 0);
    CHECK(ending.si_pid == child && ending.si_status == SIGTERM);

    int master, terminal;
    CHECK(openpty(&master, &terminal, 0, 0, 0) == 0 && isatty(terminal));
    CHECK(write(master, "typed\n", 6) == 6 && read(terminal, text, 16) == 6);
    struct ifreq interfaces[8];
    struct ifconf list = {sizeof interfaces, {.ifcu_req = interfaces}};
    int tcp = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(ioctl(tcp, SIOCGIFCONF, &list) == 0 && list.ifc_len > 0 && ioctl(tcp, SIOCGIFBRDADDR, interfaces) == 0);
    CHECK(sockatmark(tcp) == 0 && tcsendbreak(terminal, 1) == 0);
    CHECK(setpriority(PRIO_PROCESS, 0, 19) == 0 && getpriority(PRIO_PROCESS, 0) == 19);

    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0 && pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT) == 0);
    CHECK(pthread_mutex_init(&lock, &kind) == 0);
    pthread_t other = start(contend, 0);
    return contend(0), join(other);
}
