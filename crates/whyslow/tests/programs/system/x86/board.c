// Descriptor tables, the local interrupt controller and the console.
#include "../system.h"

#define USER_MEMORY 0x400000ul
#define SECOND_START 0x8000
#define APIC(offset) (*(volatile unsigned *)(0xfee00000ul + (offset)))
// In nanoseconds.
#define TIME_SLICE 25000

enum { PAGE_FAULT = 14, TIMER = 0x30, CALL = 0x80 };

extern word segments[], heap[];
extern char second_start[], second_end[], call_trap[], fault_trap[], timer_trap[];

static word gates[256][2];
static struct __attribute__((packed)) {
    unsigned reserved;
    word stack, rest[12];
} task_states[2];

static void write_port(unsigned short port, char value) { __asm__ volatile("outb %0, %1" ::"a"(value), "d"(port)); }

static void set_gate(int number, char *handler) {
    gates[number][0] = (word)handler >> 16 << 48 | 0xee000008ul << 16 | ((word)handler & 0xffff);
}

// The store that starts it is in the middle of a block, as a device's registers usually are.
KEEP static void start_second_cpu(void) {
    word to = SECOND_START, from = (word)second_start, bytes = second_end - second_start;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes)::"memory");
    APIC(0x300) = 0xc4500;
    APIC(0x300) = 0xc4600 | SECOND_START / PAGE;
}

// Eight whole lines.
KEEP static void clear_heap_table(void) {
    word to = (word)heap, words = 64;
    __asm__ volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(0) : "memory");
}

KEEP void start_cpu(word cpu) {
    set_gate(PAGE_FAULT, fault_trap);
    set_gate(TIMER, timer_trap);
    set_gate(CALL, call_trap);
    struct __attribute__((packed)) {
        unsigned short limit;
        void *start;
    } place = {sizeof gates - 1, gates};
    segments[6 + 2 * cpu] = 0x89ul << 40 | (word)&task_states[cpu] << 16 | 103;
    __asm__ volatile("lidt %0\n ltr %w1" ::"m"(place), "r"(48 + 16 * cpu) : "memory");
    APIC(0xf0) = 0x1ff;
    APIC(0x3e0) = 0xb;
    APIC(0x320) = TIMER;
    if (cpu == 0) {
        write_port(0x21, 0xff);
        write_port(0xa1, 0xff);
        clear_heap_table();
        start_second_cpu();
    }
    kernel_main(cpu);
}

KEEP void on_fault(void) {
    word address;
    __asm__ volatile("mov %%cr2, %0" : "=r"(address));
    on_page_fault(address);
}

KEEP void on_interrupt(void) {
    APIC(0xb0) = 0;
    on_timer();
}

KEEP void map_heap_page(word page) { heap[page] = (USER_MEMORY + (HEAP - USER_START) + page * PAGE) | 7; }

word cpu_number(void) { return APIC(0x20) >> 24; }
word read_clock(void) { return __builtin_ia32_rdtsc(); }
void set_kernel_stack(word top) { task_states[cpu_number()].stack = top; }
void start_timer(void) { APIC(0x380) = TIME_SLICE; }
void sleep_until_interrupt(void) { __asm__ volatile("sti\n hlt\n cli" ::: "memory"); }
void put_char(char letter) { write_port(0x3f8, letter); }

// QEMU's status is 33.
void power_off(void) {
    write_port(0x501, 16);
    for (;;) __asm__ volatile("hlt");
}
