// Prints what the UART and the PLIC answer, and then echoes a line in capitals from an interrupt handler.
// Its status is the cause of whichever came first of an external and a software interrupt.
#include "virt.h"

static struct { uint32_t line, value; } notes[128];
static volatile unsigned count, is_done, taken, first_cause;
// Nothing can be printed in loopback.
#define NOTE(reading) (notes[count].value = (reading), notes[count++].line = __LINE__)

static void try_uart(void) {
    NOTE(UART[IER]), NOTE(UART[IIR]), NOTE(UART[LSR]), NOTE(UART[MSR]);
    UART[SCR] = 0xa5, UART[LCR] = 0x83, UART[DATA] = 3, UART[IER] = 0;
    NOTE(UART[SCR]), NOTE(UART[LCR]), NOTE(UART[DATA]), NOTE(UART[IER]);
    UART[LCR] = 3, UART[IER] = 0xf0 | ON_SENT;
    NOTE(UART[IER]), NOTE(UART[IIR]), NOTE(UART[IIR]);
    UART[IER] = 0, UART[IER] = ON_SENT;
    NOTE(UART[IIR]);
    for (int outputs = 1; outputs < 16; outputs *= 2) UART[MCR] = LOOPBACK | outputs, NOTE(UART[MSR] & 0xf0);

    UART[IER] = ON_RECEIVED | ON_SENT, UART[DATA] = 'a';
    NOTE(UART[LSR]), NOTE(UART[IIR]), NOTE(UART[DATA]), NOTE(UART[IIR]), NOTE(UART[IIR]), NOTE(UART[LSR]);
    // A FIFO that interrupts at four bytes, or when fewer have waited a while.
    UART[IER] = ON_RECEIVED, UART[FCR] = 0x41;
    for (int i = 0; i < 3; i++) UART[DATA] = '0' + i;
    while (UART[IIR] & 1) {}
    NOTE(UART[IIR]), NOTE(UART[DATA]);
    for (int i = 3; i < 6; i++) UART[DATA] = '0' + i;
    NOTE(UART[IIR]), NOTE(UART[DATA]), NOTE(UART[DATA]), NOTE(UART[LSR]);
    UART[FCR] = 0x43;
    NOTE(UART[LSR]), NOTE(UART[IIR]);
    UART[FCR] = 0, UART[IER] = 0;
    NOTE(UART[IIR]);
}

static void try_plic(void) {
    NOTE(PENDING & 1), NOTE(ENABLED), NOTE(THRESHOLD), NOTE(CLAIM), NOTE(READ(mip) & EXTERNAL);
    UART[DATA] = 'b', UART[IER] = ON_RECEIVED;
    NOTE(PENDING), NOTE(READ(mip) & EXTERNAL);
    ENABLED = 1 << UART_SOURCE;
    NOTE(ENABLED), NOTE(READ(mip) & EXTERNAL), NOTE(CLAIM);
    PRIORITY(UART_SOURCE) = 3;
    NOTE(PRIORITY(UART_SOURCE)), NOTE(READ(mip) & EXTERNAL);
    for (int threshold = 4; threshold > 1; threshold--) THRESHOLD = threshold, NOTE(READ(mip) & EXTERNAL);
    NOTE(CLAIM), NOTE(PENDING), NOTE(READ(mip) & EXTERNAL), NOTE(CLAIM), NOTE(UART[DATA]);
    // A request waits for the completion of the one before.
    UART[DATA] = 'c';
    NOTE(READ(mip) & EXTERNAL), NOTE(CLAIM);
    CLAIM = UART_SOURCE;
    NOTE(READ(mip) & EXTERNAL), NOTE(CLAIM), NOTE(UART[DATA]);
    CLAIM = UART_SOURCE, THRESHOLD = 0;
    NOTE(PENDING), NOTE(READ(mip) & EXTERNAL);

    // QEMU 7.2 has these two in the wrong order, so that is left out of the notes.
    UART[DATA] = 'd', MSIP = 1;
    SET(mie, EXTERNAL | SOFTWARE);
    SET(mstatus, ENABLE);
    while (taken < 2) {}
    CLEAR(mstatus, ENABLE);
    UART[IER] = 0, UART[MCR] = 0;
}

HANDLER void on_test(void) {
    if (taken++ == 0) first_cause = READ(mcause) & 0xff;
    if ((READ(mcause) & 0xff) == 3) {
        MSIP = 0;
        return;
    }
    uint32_t source = CLAIM;
    NOTE(UART[DATA]);
    CLAIM = source;
}

HANDLER void on_input(void) {
    uint32_t source = CLAIM;
    while (UART[LSR] & DATA_READY) {
        char letter = UART[DATA];
        UART[DATA] = letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter;
        is_done |= letter == '\n';
    }
    CLAIM = source;
}

int main(void) {
    WRITE(mtvec, on_test);
    try_uart();
    try_plic();
    UART[FCR] = 0x81;
    // QEMU listens to its input again only after a read.
    (void)UART[DATA];
    for (unsigned i = 0; i < count; i++) put_hex(notes[i].line), put(' '), put_hex(notes[i].value), put('\n');
    put('>'), put('\n');

    WRITE(mtvec, on_input);
    route_uart();
    UART[IER] = ON_RECEIVED;
    while (!is_done) {
        __asm__ volatile("wfi");
        SET(mstatus, ENABLE);
        CLEAR(mstatus, ENABLE);
    }
    power_off();
    return first_cause;
}
