// CRC-32 by a table, which is first made a bit at a time.
#include "kernel.h"

KERNEL uint32_t kernel(uint32_t *restrict table, const uint8_t *restrict data, int bytes, uint32_t polynomial) {
    for (uint32_t entry = 0; entry < 256; entry++) {
        uint32_t value = entry;
        for (int bit = 0; bit < 8; bit++) value = value & 1 ? value >> 1 ^ polynomial : value >> 1;
        table[entry] = value;
    }
    uint32_t crc = ~0u;
    for (int at = 0; at < bytes; at++) crc = table[(crc ^ data[at]) & 255] ^ crc >> 8;
    return ~crc;
}

static uint32_t table[256];
static uint8_t data[4096];

static void run(void) {
    FILL(data, 8);
    digest = kernel(table, data, sizeof data, 0xedb88320);
}
