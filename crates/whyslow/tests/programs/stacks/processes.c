// What ran before a fork counts once, a child keeps its parent's stack, and exec starts a new one.
// stack: main;before;mark 1
// stack: main;spawn;child;mark 2
// stack: main;spawn;mark 2
// stack: main;after_exec;mark 1
// stack: main;mark 1
// calls: before 1
// calls: spawn 2
// calls: child 2
// calls: main 2
#include <sys/wait.h>
#include <unistd.h>

#include "mark.h"

FUNCTION void before(void) { MARK(); }
FUNCTION void child(void) { MARK(); }
FUNCTION void after_exec(void) { MARK(); }

FUNCTION void spawn(const char *program) {
    if (fork() == 0) {
        child();
        if (program) execl(program, program, "again", NULL);
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    MARK();
}

int main(int argc, char **argv) {
    if (argc > 1) {
        after_exec();
        return 0;
    }
    before();
    spawn(NULL);
    spawn(argv[0]);
    MARK();
}
