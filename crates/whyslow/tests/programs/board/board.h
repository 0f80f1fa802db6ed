// Start-up code and devices for the self-checking bare-metal programs. `main` returns the exit status.
#include <stdint.h>

#define FUNCTION __attribute__((noipa))
#define HANDLER __attribute__((interrupt("machine"), aligned(4)))

#define READ(csr) ({ uintptr_t value_; __asm__ volatile("csrr %0, " #csr : "=r"(value_)); value_; })
#define WRITE(csr, value) __asm__ volatile("csrw " #csr ", %0" ::"r"((uintptr_t)(value)) : "memory")
#define SET(csr, bits) __asm__ volatile("csrs " #csr ", %0" ::"r"((uintptr_t)(bits)) : "memory")
#define CLEAR(csr, bits) __asm__ volatile("csrc " #csr ", %0" ::"r"((uintptr_t)(bits)) : "memory")

// A failure's status is its line number.
#define CHECK(condition) ((condition) ? (void)0 : finish(__LINE__))

#define MSIP (*(volatile uint32_t *)0x2000000)
#define MTIMECMP (*(volatile uint64_t *)0x2004000)
#define MTIME (*(volatile uint64_t *)0x200bff8)
#define UART ((volatile uint8_t *)0x10000000)

enum { ENABLE = 1 << 3, SOFTWARE = 1 << 3, TIMER = 1 << 7, PREVIOUS_MODE = 3 << 11 };

volatile uint64_t tohost __attribute__((section(".tohost"), aligned(64)));
volatile uint64_t fromhost __attribute__((section(".tohost"), aligned(64)));

__attribute__((noreturn, noipa)) void finish(uintptr_t status) {
    tohost = status << 1 | 1;
    for (;;) {}
}

__asm__(".pushsection .text\n"
        ".globl _start\n"
        "_start: li sp, 0x80100000\n"
        "call main\n"
        "call finish\n"
        ".popsection");
