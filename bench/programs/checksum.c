// Byte loads and bit twiddling in short counted loops: three ways to compute one CRC-32.
#include "bench.h"

static const uint32_t POLYNOMIAL = 0xedb88320;
static uint32_t table[256];
static uint8_t message[3000];

static NOINLINE uint32_t with_branches(const uint8_t *bytes, unsigned size) {
    uint32_t crc = ~0u;
    for (unsigned i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ POLYNOMIAL : crc >> 1;
    }
    return ~crc;
}

static uint32_t shift_byte(uint32_t crc) {
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (POLYNOMIAL & -(crc & 1));
    return crc;
}

static NOINLINE uint32_t with_masks(const uint8_t *bytes, unsigned size) {
    uint32_t crc = ~0u;
    for (unsigned i = 0; i < size; i++) crc = shift_byte(crc ^ bytes[i]);
    return ~crc;
}

static NOINLINE uint32_t with_table(const uint8_t *bytes, unsigned size) {
    uint32_t crc = ~0u;
    for (unsigned i = 0; i < size; i++) crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

int main(void) {
    for (unsigned i = 0; i < COUNT(table); i++) table[i] = shift_byte(i);
    for (unsigned i = 0; i < COUNT(message); i++) message[i] = next_random();
    CHECK(with_table((const uint8_t *)"123456789", 9) == 0xcbf43926);
    uint32_t crc = with_table(message, sizeof message);
    CHECK(with_branches(message, sizeof message) == crc && with_masks(message, sizeof message) == crc);
    return 0;
}
