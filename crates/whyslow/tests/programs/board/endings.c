// Ends in the way that a macro chooses.
#include "board.h"

HANDLER void retry(void) {}

HANDLER void fault_again(void) { *(volatile int *)8 = 0; }

HANDLER void spin(void) {
    for (;;) {}
}

FUNCTION void wild(void) { *(volatile int *)4 = 0; }

// vsetvli zero, zero, e8, m1, ta, ma
FUNCTION void vectorised(void) { __asm__ volatile(".word 0x0c007057"); }

FUNCTION void paged(void) { __asm__ volatile("sfence.vma"); }

int main(void) {
    ENDING;
    return 0;
}
