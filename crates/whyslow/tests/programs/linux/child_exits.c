/* Learns of a child's end in the manner that its argument names. The file "delay" says how long the child takes. */
#include "check.h"

static volatile long steps, steps_at_signal = -1;

static void on_child(int signal) { steps_at_signal = steps; }

static void start_child(void) {
    if (fork() == 0) {
        char digit;
        CHECK(read(open("delay", O_RDONLY), &digit, 1) == 1);
        syscall(SYS_poll, 0, 0, 1 + 20 * (digit - '0'));
        _exit(0);
    }
}

int main(int count, char **words) {
    const char *manner = words[1];
    if (strcmp(manner, "two") == 0)
        start_child();
    else
        signal(SIGCHLD, on_child);
    start_child();
    while (steps < 3000000) steps++;
    if (strcmp(manner, "suspend") == 0) {
        CHECK(waitpid(-1, 0, WNOHANG) == 0);
        pause();
        CHECK(waitpid(-1, 0, WNOHANG) > 0);
    }
    if (strcmp(manner, "spin") == 0)
        while (steps_at_signal < 0) steps++;
    if (strcmp(manner, "poll") == 0)
        while (waitpid(-1, 0, WNOHANG) == 0) continue;
    if (strcmp(manner, "nap") == 0)
        while (steps_at_signal < 0) usleep(1000);
    while (wait(0) > 0) continue;
    CHECK(steps_at_signal >= 3000000 || strcmp(manner, "two") == 0);
}
