// What the kernels share. Each is a whole program for Hexagon Linux or bare-metal RISC-V, and needs no library.
#include <stdint.h>

// Only `kernel` is measured. It is not static, so that the compiler cannot specialise it for its one caller.
#define KERNEL __attribute__((noinline))

static uint32_t state = 1, digest;

static inline int32_t noise(int bits) {
    state = state * 1664525 + 1013904223;
    return (int32_t)state >> (32 - bits);
}

#define FILL(array, bits) \
    for (unsigned at = 0; at < sizeof array / sizeof *array; at++) array[at] = noise(bits)

#define DIGEST(array) \
    for (unsigned at = 0; at < sizeof array / sizeof *array; at++) digest = digest * 31 + (uint32_t)array[at]

static void run(void);

// The exit status shows that both machines computed the same.
int main(void) {
    run();
    return digest % 113;
}

#ifdef __hexagon__
void _start(void) {
    register int status __asm__("r0") = main();
    __asm__ volatile("r6 = #93\n trap0(#1)" : : "r"(status) : "r6");
}

void *memset(void *to, int value, unsigned bytes) {
    for (volatile char *at = to; bytes--;) *at++ = value;
    return to;
}

void *memcpy(void *to, const void *from, unsigned bytes) {
    for (unsigned at = 0; at < bytes; at++) ((volatile char *)to)[at] = ((const char *)from)[at];
    return to;
}
#endif
