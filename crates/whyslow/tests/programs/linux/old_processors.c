/* Toggles the alignment and ID flags, as Java does to learn that the processor has CPUID. */
#include "check.h"

int main(void) {
    for (int bit = 18; bit <= 21; bit += 3) {
        long before, toggled;
        __asm__ volatile("pushf; pop %0; mov %0, %1; btc %2, %1; push %1; popf; jmp 1f; 1: pushf; pop %1; push %0; popf"
                         : "=&r"(before), "=&r"(toggled) : "r"((long)bit));
        CHECK((before ^ toggled) == 1L << bit);
    }
}
