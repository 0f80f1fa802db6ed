// Harts 1 and 2 write now and then to hart 0, which sleeps in between.
#include <stdio.h>

#define BOX ((volatile int *)BOX_BASE)
#define LETTERS 100

static volatile int letters, sum;

static __attribute__((interrupt, aligned(4))) void handle(void) {
    while (BOX[2] > 0) sum += BOX[0], letters++;
}

int main(void) {
    unsigned hart;
    __asm__("csrr %0, mhartid" : "=r"(hart));
    if (hart == 0) {
        __asm__ volatile("csrw mtvec, %0; csrs mie, %1" : : "r"(handle), "r"(1 << 11));
        // Interrupts are masked between the test and the sleep, or the last letter could come in between.
        while (letters < 2 * LETTERS) {
            __asm__ volatile("wfi");
            __asm__ volatile("csrsi mstatus, 8; csrci mstatus, 8" ::: "memory");
        }
        printf("%d letters, sum %d\n", letters, sum);
        return 0;
    }
    for (int letter = 1; letter <= LETTERS; letter++) {
        for (volatile int delay = 0; delay < 100; delay++) {}
        BOX[0] = 2 * hart * letter;
    }
}
