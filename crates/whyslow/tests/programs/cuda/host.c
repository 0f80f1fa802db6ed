/* Runs library.cu: linked with it, or opening and closing it twice. */
#include <dlfcn.h>

int run(void) __attribute__((weak));

int main(int argc, char **argv) {
    if (argc == 1) return run();
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        if (((int (*)(void))dlsym(library, "run"))() || dlclose(library)) return 1;
    }
    return 0;
}
