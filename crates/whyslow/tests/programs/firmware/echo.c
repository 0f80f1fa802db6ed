// Copies the UART's input to its output, for ever. STRIDE spaces the registers, and FIFO is their control.
#include "virt.h"

#define REGISTER(index) UART[(index) * STRIDE]

FUNCTION void at_line_end(void) {}

FUNCTION void echo(void) {
    while (REGISTER(LSR) & DATA_READY) {
        char letter = REGISTER(DATA);
        REGISTER(DATA) = letter;
        if (letter == '\n') at_line_end();
    }
}

HANDLER void on_input(void) {
    uint32_t source = CLAIM;
    echo();
    CLAIM = source;
}

int main(void) {
    REGISTER(FCR) = FIFO;
#ifdef WAIT
    WRITE(mtvec, on_input);
    route_uart();
    REGISTER(IER) = ON_RECEIVED;
    SET(mstatus, ENABLE);
    for (;;) __asm__ volatile(WAIT);
#else
    for (;;) echo();
#endif
}
