/* Arguments, the auxiliary vector and /proc/self describe the guest. */
#include "check.h"
#include <sys/auxv.h>
#include <sys/utsname.h>

int main(int argc, char **argv) {
    CHECK(argc == 1 && !strcmp(argv[0], "./program") && getenv("PATH"));
    CHECK(getauxval(AT_PAGESZ) == PAGE && getauxval(AT_RANDOM));
    struct utsname name;
    CHECK(uname(&name) == 0);
#ifdef __x86_64__
    CHECK(!strcmp(name.machine, "x86_64") && !strcmp((char *)getauxval(AT_PLATFORM), "x86_64"));
#else
    CHECK(!strcmp(name.machine, "riscv64") && getauxval(AT_HWCAP) & 1 << ('D' - 'A'));
#endif
    CHECK(!strcmp((char *)getauxval(AT_EXECFN), "./program"));

    char line[PAGE] = {}, *path = realpath(argv[0], 0);
    CHECK(readlink("/proc/self/exe", line, sizeof line) > 0 && !strcmp(line, path));
    FILE *maps = fopen("/proc/self/maps", "r");
    uintptr_t low, high, found = 0;
    while (fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx", &low, &high) == 2)
        found += low <= (uintptr_t)main && (uintptr_t)main < high && strstr(line, path);
    CHECK(found == 1);

    pthread_attr_t attributes;
    void *stack;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
    CHECK(pthread_attr_getstack(&attributes, &stack, &size) == 0 && (size_t)(line - (char *)stack) < size);
    printf("%.3f\n", strtod("2.5", 0) * argc);
}
