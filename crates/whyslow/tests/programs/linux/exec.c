/* Every way of starting a program. Each runs `child_work`, so that the profile can count them. */
#include "check.h"
#include <spawn.h>

__attribute__((noipa)) int child_work(void) {
    FAILS(fcntl(10, F_GETFD), EBADF);
    CHECK(fcntl(11, F_GETFD) == 0 && signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    return 5;
}

static void nothing(int signal, siginfo_t *info, void *context) {}

static void *replace(void *unused) {
    return (void *)(long)execl("/proc/self/exe", "program", "child", NULL);
}

int main(int argc, char **argv) {
    if (argc > 1) return child_work();
    CHECK(dup3(1, 10, O_CLOEXEC) == 10 && dup2(1, 11) == 11);
    handle(SIGUSR1, nothing, 0), signal(SIGUSR2, SIG_IGN);
    pid_t child;
    char *arguments[] = {"program", "child", 0};
    CHECK(posix_spawn(&child, "./program", 0, 0, arguments, environ) == 0 && status_of(child) == W_EXITCODE(5, 0));
    CHECK(posix_spawn(&child, "./missing", 0, 0, arguments, environ) == ENOENT);
    CHECK(system("./program child") == W_EXITCODE(5, 0));
    write_file("script", "#!./program\n", 0700);
    CHECK(posix_spawn(&child, "./script", 0, 0, arguments, environ) == 0 && status_of(child) == W_EXITCODE(5, 0));
    write_file("script", "neither a script nor a program\n", 0700);
    FAILS(execv("./script", arguments), ENOEXEC);
    return join(start(replace, 0));
}
