// Sv39 paging, the console and the firmware's calls.
#include "../system.h"

#define USER_MEMORY 0x80400000ul
#define CONSOLE ((volatile char *)0x10000000)
// In ticks of 100 ns.
#define TIME_SLICE 250

enum { TABLE = 0x01, KERNEL_PAGE = 0xcf, USER_PAGE = 0xdf };

static word root[512] __attribute__((aligned(PAGE))), middle[512] __attribute__((aligned(PAGE)));
static word heap[512] __attribute__((aligned(PAGE)));

// It runs both before and after the kernel has moved, and in a page of its own.
KEEP __attribute__((aligned(PAGE), section(".text.shared"))) static word entry(word physical, word flags) {
    return physical >> 12 << 10 | flags;
}

KEEP word prepare_paging(void) {
    root[0] = entry(0, KERNEL_PAGE);
    root[1] = entry((word)middle, TABLE);
    root[2] = root[510] = entry(0x80000000, KERNEL_PAGE);
    middle[0] = entry(USER_MEMORY, USER_PAGE);
    middle[1] = entry((word)heap, TABLE);
    return 8ul << 60 | (word)root >> 12;
}

KEEP void map_heap_page(word page) {
    heap[page] = entry(USER_MEMORY + (HEAP - USER_START) + page * PAGE, USER_PAGE);
    __asm__ volatile("sfence.vma" ::: "memory");
}

// Returns where the trapped code goes on.
KEEP word on_trap(word argument, word pc) {
    long cause;
    word address;
    __asm__ volatile("csrr %0, scause\n csrr %1, stval" : "=r"(cause), "=r"(address));
    if (cause < 0) {
        on_timer();
    } else if (cause == 8) {
        on_call(argument);
        return pc + 4;
    } else {
        on_page_fault(address);
    }
    return pc;
}

KEEP static void call_firmware(word argument) {
    register word a0 __asm__("a0") = argument;
    __asm__ volatile("ecall" : "+r"(a0)::"memory");
}

word cpu_number(void) {
    word number;
    __asm__ volatile("mv %0, tp" : "=r"(number));
    return number;
}

word read_clock(void) {
    word count;
    __asm__ volatile("rdinstret %0" : "=r"(count));
    return count;
}

// A trap finds its stack through sscratch.
void set_kernel_stack(word top) { (void)top; }
void start_timer(void) { call_firmware(TIME_SLICE); }
void sleep_until_interrupt(void) { __asm__ volatile("wfi\n csrsi sstatus, 2\n csrci sstatus, 2" ::: "memory"); }
void put_char(char letter) { *CONSOLE = letter; }
void power_off(void) { call_firmware(0); }
