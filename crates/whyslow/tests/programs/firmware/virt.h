// The devices that QEMU's virt board and the shipped machines share.
#include "../board/board.h"

#define PLIC(offset) (*(volatile uint32_t *)(0xc000000ul + (offset)))
#define PRIORITY(source) PLIC(4 * (source))
#define PENDING PLIC(0x1000)
#define ENABLED PLIC(0x2000)
#define THRESHOLD PLIC(0x200000)
#define CLAIM PLIC(0x200004)

enum { EXTERNAL = 1 << 11, UART_SOURCE = 10 };
enum { DATA, IER, IIR, FCR = IIR, LCR, MCR, LSR, MSR, SCR };
enum { ON_RECEIVED = 1, ON_SENT = 2, DATA_READY = 1, CAN_SEND = 0x20, LOOPBACK = 0x10 };

static inline void put(char letter) {
    while (!(UART[LSR] & CAN_SEND)) {}
    UART[DATA] = letter;
}

static inline void put_hex(uint32_t value) {
    for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[value >> shift & 15]);
}

static inline void route_uart(void) {
    PRIORITY(UART_SOURCE) = 1;
    ENABLED = 1 << UART_SOURCE;
    SET(mie, EXTERNAL);
}

// Ends QEMU. Under whyslow a stub must serve it.
static inline void power_off(void) {
    *(volatile uint32_t *)0x100000 = 0x5555;
}
