/* A debugger in miniature. Exits with 3 if its child cannot be traced. */
#include "check.h"
#include <sys/ptrace.h>

int main(void) {
    pid_t child = fork();
    if (child == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 ? 0 : 3);
    return WEXITSTATUS(status_of(child));
}
