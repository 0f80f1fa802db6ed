#include "board.h"

static int64_t system_call(uint64_t number, uint64_t first, const char *bytes, uint64_t length) {
    volatile uint64_t block[4] = {number, first, (uintptr_t)bytes, length};
    tohost = (uintptr_t)block;
    while (!fromhost) {}
    fromhost = 0;
    return block[0];
}

int main(void) {
    // Setting the baud rate prints nothing.
    UART[3] = 0x80, UART[0] = 'x', UART[1] = 0, UART[3] = 3;
    for (const char *text = "uart\n"; *text; text++) {
        while (!(UART[5] & 0x20)) {}
        UART[0] = *text;
    }
    for (const char *text = "putchar\n"; *text; text++) {
        tohost = 0x0101ull << 48 | *text;
        while (tohost) {}
        fromhost = 0;
    }
    CHECK(system_call(64, 1, "write\n", 6) == 6);
    CHECK(system_call(64, 1, 0, 6) == -14);
    CHECK(system_call(64, 7, "write\n", 6) == -9);
    CHECK(system_call(1234, 0, 0, 0) == -38);
    system_call(93, 200, 0, 0);
    return 0;
}
