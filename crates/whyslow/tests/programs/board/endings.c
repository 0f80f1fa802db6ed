// Ends in the way that a macro chooses.
#include "board.h"

HANDLER void retry(void) {}

HANDLER void fault_again(void) { *(volatile int *)8 = 0; }

HANDLER void spin(void) {
    for (;;) {}
}

FUNCTION void wild(void) { *(volatile int *)4 = 0; }

int main(void) {
    ENDING;
    return 0;
}
