/* Redirects stderr, closes everything and moves away, none of which may affect the profiler. */
#include "check.h"

int main(void) {
    CHECK(dup2(1, 2) == 2 && write(2, "redirected\n", 11) == 11 && chdir("/") == 0);
    umask(0777);
    closefrom(0);
    for (int number = 0; number < 50; number++) CHECK(open("/dev/null", O_RDWR) == number);
}
