/* A bad pointer in a system call is EFAULT. */
#include "check.h"
#include <sys/uio.h>

int main(void) {
    int zero = open("/dev/zero", O_RDONLY);
    long addresses[] = {8, (long)map(PAGE, PROT_NONE, MAP_PRIVATE), 1L << 46, -8};
    for (int index = 0; index < 4; index++) {
        long bad = addresses[index];
        FAILS(syscall(SYS_read, zero, bad, 64), EFAULT);
        FAILS(syscall(SYS_readv, zero, bad, 1), EFAULT);
        FAILS(readv(zero, &(struct iovec){(void *)bad, 1}, 1), EFAULT);
        FAILS(syscall(SYS_openat, AT_FDCWD, bad, 0), EFAULT);
        FAILS(syscall(SYS_fstat, zero, bad), EFAULT);
        FAILS(syscall(SYS_pipe2, bad, 0), EFAULT);
        FAILS(syscall(SYS_rt_sigaction, SIGUSR1, bad, 0, 8), EFAULT);
        FAILS(syscall(SYS_ppoll, bad, 1, 0, 0, 8), EFAULT);
        FAILS(syscall(SYS_getrandom, bad, 8, 0), EFAULT);
        FAILS(syscall(SYS_execve, "./program", bad, 0), EFAULT);
    }
    FAILS(syscall(SYS_uname, "read-only memory"), EFAULT);
}
