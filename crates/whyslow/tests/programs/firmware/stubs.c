// A driver for a clock generator that the board lacks.
#include "../board/board.h"

#define REGISTER(type, offset) (*(volatile type *)(0x40001000 + (offset)))

HANDLER void on_fault(void) {
    finish(99);
}

static inline void wait_for_lock(void) {
    while (!(REGISTER(uint32_t, 4) & 1)) {}  // The status
}

FUNCTION void start_clock(void) {
    REGISTER(uint32_t, 0) = 7;  // The control
    wait_for_lock();
}

int main(void) {
#ifdef HANDLED
    WRITE(mtvec, on_fault);
#endif
    start_clock();
#ifdef MORE
    MORE;
#endif
    return 0;
}
