// Shared by the benchmark programs, which check their own results and exit with 0 if they hold.
#pragma once

#include <stdint.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// The exit status is the line of the check that failed.
#define CHECK(condition) ((condition) ? (void)0 : _exit(__LINE__))

// A core without an FPU spends some twenty times as long on each floating-point operation.
#ifdef __riscv_flen
#define FLOAT_ROUNDS(with_fpu) (with_fpu)
#else
#define FLOAT_ROUNDS(with_fpu) 1
#endif

// Marsaglia's xorshift: the same numbers on every core.
static inline uint32_t next_random(void) {
    static uint32_t state = 2463534242u;
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state;
}
