/* system, popen and scripts run the host's programs, with the guest's descriptors and directory. */
#include "check.h"

int main(void) {
    pid_t sleeper = fork();
    if (sleeper == 0) _exit(ualarm(200000, 0) || execl("/bin/sleep", "sleep", "5", (char *)0));
    CHECK(status_of(sleeper) == SIGALRM);
    CHECK(system("exit 3") == W_EXITCODE(3, 0));
    char line[32], folder[] = "folderXXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    write_file("script", "#!/bin/sh -e\necho \"$0 $1\" >&9\n", 0700);
    FILE *output = popen("./script word 9>&1", "r");
    CHECK(fgets(line, sizeof line, output) && !strcmp(line, "./script word\n") && pclose(output) == 0);
    pid_t child = vfork();
    if (child == 0) dup2(1, 9), execl("./script", "script", "direct", NULL), _exit(1);
    CHECK(status_of(child) == 0 && unlink("script") == 0 && chdir("..") == 0 && rmdir(folder) == 0);
}
