// Built with picolibc. Its argument is the name of a scratch file.
#include <errno.h>
#include <semihost.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) return __LINE__

int main(int argc, char **argv) {
    CHECK(argc == 2);
    printf("%d %.2f\n", 42, 2.5);
    sys_semihost_write0("write0\n");
    CHECK(write(1, "write\n", 6) == 6);

    char text[16] = "";
    FILE *file = fopen(argv[1], "w");
    CHECK(file && fputs("one two", file) >= 0 && !fclose(file));
    int handle = sys_semihost_open(argv[1], SH_OPEN_R);
    CHECK(sys_semihost_flen(handle) == 7 && !sys_semihost_istty(handle) && !sys_semihost_seek(handle, 4));
    CHECK(sys_semihost_read(handle, text, 10) == 7 && !strcmp(text, "two"));
    CHECK(sys_semihost_write(handle, text, 3) == 3);
    CHECK(!sys_semihost_close(handle) && sys_semihost_close(handle) == -1);
    CHECK(!remove(argv[1]) && !fopen(argv[1], "r") && errno == ENOENT);

    uint64_t before = sys_semihost_elapsed();
    for (volatile int i = 0; i < 100000; i++) {}
    CHECK(sys_semihost_elapsed() > before && sys_semihost_tickfreq() == CLOCKS_PER_SEC);
    CHECK(sys_semihost_system("true") == -1);
    return 200;
}
