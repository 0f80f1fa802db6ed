// Goes wrong in the way that its argument names.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

// vsetvli zero, zero, e8, m1, ta, ma
FUNCTION void vectorised(void) { __asm__ volatile(".word 0x0c007057"); }
FUNCTION int load(volatile int *pointer) { return *pointer; }
FUNCTION void store(volatile int *pointer) { *pointer = 1; }

FUNCTION int overflow(volatile char *previous) {
    volatile char frame[1024];
    frame[0] = *previous;
    return overflow(frame) + frame[0];
}

int main(int argc, char **argv) {
    void *address = argc > 2 ? (void *)strtoul(argv[2], NULL, 16) : NULL;
    if (!strcmp(argv[1], "vector")) vectorised();
    if (!strcmp(argv[1], "vector-length")) __asm__ volatile("csrr t0, 0xc22" ::: "t0");
    if (!strcmp(argv[1], "vector-with-handler")) signal(SIGILL, _exit), vectorised();
    if (!strcmp(argv[1], "illegal")) __asm__ volatile("unimp");
    if (!strcmp(argv[1], "host-program")) execl("/bin/sh", "sh", "-c", "exit 7", NULL);
    if (!strcmp(argv[1], "load")) load(address);
    if (!strcmp(argv[1], "store")) store(address);
    if (!strcmp(argv[1], "jump")) ((void (*)(void))address)();
    if (!strcmp(argv[1], "overflow")) overflow(argv[1]);
    if (!strcmp(argv[1], "abort")) abort();
    if (!strcmp(argv[1], "pointer-to-kernel")) return !(write(1, address, 8) == -1 && errno == EFAULT);
    if (!strcmp(argv[1], "system-call")) {
        for (int i = 0; i < 3; i++)
            if (syscall(4321) != -1 || errno != ENOSYS) return 1;
    }
    if (!strcmp(argv[1], "spin") || !strcmp(argv[1], "block")) {
        if (write(1, "\n", 1) != 1) return 1;
        for (;;)
            if (argv[1][0] == 'b') pause();
    }
    return 0;
}
