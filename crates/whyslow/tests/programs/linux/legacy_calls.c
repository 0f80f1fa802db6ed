/* The system calls that only x86-64 has. */
#include "check.h"
#include <asm/prctl.h>
#include <sys/epoll.h>

#define CALL(name, ...) syscall(SYS_##name, ##__VA_ARGS__)

static void nothing(int signal, siginfo_t *info, void *context) {}

static void files(void) {
    struct stat status;
    char text[256] = {};
    CHECK(CALL(mkdir, "folder", 0700) == 0 && chdir("folder") == 0);
    CHECK(write(CALL(creat, "a", 0600), "abc", 3) == 3 && CALL(link, "a", "b") == 0 && CALL(symlink, "b", "c") == 0);
    CHECK(CALL(chmod, "c", 0640) == 0 && CALL(chown, "c", -1, getgid()) == 0 && CALL(lchown, "c", -1, -1) == 0);
    CHECK(CALL(utime, "a", (long[]){1, 2}) == 0 && CALL(stat, "c", &status) == 0);
    CHECK(status.st_mode == (S_IFREG | 0640) && status.st_nlink == 2 && status.st_size == 3 && status.st_mtime == 2);
    CHECK(CALL(utimes, "a", (long[]){1, 2, 3, 4}) == 0 && fstat(CALL(open, "a", O_RDONLY), &status) == 0);
    CHECK(status.st_mtim.tv_sec == 3 && status.st_mtim.tv_nsec == 4000 && status.st_uid == getuid());
    CHECK(CALL(lstat, "c", &status) == 0 && S_ISLNK(status.st_mode) && CALL(readlink, "c", text, 9) == 1);
    CHECK(CALL(rename, "a", "d") == 0 && CALL(renameat, AT_FDCWD, "d", AT_FDCWD, "e") == 0);
    CHECK(CALL(mknod, "f", S_IFIFO | 0600, 0) == 0 && CALL(access, "e", R_OK) == 0);
    CHECK(CALL(getdents, open(".", O_RDONLY), text, sizeof text) == 6 * 24);
    for (char *name = "b\0c\0e\0f\0"; *name; name += 2) CHECK(CALL(unlink, name) == 0);
    CHECK(chdir("..") == 0 && CALL(rmdir, "folder") == 0);
}

static void waiting(void) {
    int ends[2], poller = CALL(epoll_create, 1), counter = CALL(eventfd, 1);
    CHECK(CALL(pipe, ends) == 0 && CALL(dup2, ends[0], 40) == 40 && CALL(dup2, 40, 40) == 40);
    long before = milliseconds(), readable = 1L << 40;
    struct timeval timeout = {0, 5000};
    CHECK(CALL(poll, &(struct pollfd){40, POLLIN}, 1, 5) == 0 && CALL(select, 41, &readable, 0, 0, &timeout) == 0);
    CHECK(milliseconds() - before >= 10 && readable == 0 && timeout.tv_usec == 0);
    struct epoll_event ready[2];
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, counter, &(struct epoll_event){EPOLLIN, {.u64 = -2}}) == 0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){EPOLLOUT, {.u64 = -3}}) == 0);
    CHECK(CALL(epoll_wait, poller, ready, 2, -1) == 2 && ready[0].data.u64 == -2 && ready[1].data.u64 == -3);
    CHECK(CALL(alarm, 10) == 0 && CALL(alarm, 0) == 10 && labs(CALL(time, 0) - time(0)) <= 1);
    handle(SIGALRM, nothing, SA_RESTART), ualarm(20000, 20000);
    FAILS(CALL(pause), EINTR);
    ualarm(0, 0);
}

int main(void) {
    files(), waiting();
    long base, word = 77;
    CHECK(CALL(arch_prctl, ARCH_GET_FS, &base) == 0 && base == (long)pthread_self());
    CHECK(CALL(arch_prctl, ARCH_SET_GS, &word) == 0 && *(volatile long __seg_gs *)0 == 77);
    CHECK((uintptr_t)map(PAGE, READ_WRITE, MAP_PRIVATE | MAP_32BIT) < 1L << 31 && CALL(getpgrp) == getpgid(0));
    pid_t child = CALL(fork);
    if (child == 0) _exit(3);
    CHECK(status_of(child) == W_EXITCODE(3, 0));
}
