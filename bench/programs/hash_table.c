// Multiplies, misses and short probe loops: an open-addressed table of twice the data cache's size.
#include "bench.h"

enum { SLOTS = 4096, KEYS = 2600 };

static struct Slot {
    uint32_t key, value;
} table[SLOTS];
static uint32_t keys[KEYS];

static uint32_t fnv1a(uint32_t key) {
    uint32_t hash = 2166136261u;
    for (int byte = 0; byte < 4; byte++) hash = (hash ^ (key >> 8 * byte & 0xff)) * 16777619u;
    return hash ^ hash >> 15;
}

static NOINLINE struct Slot *find(uint32_t key) {
    uint32_t index = fnv1a(key) % SLOTS;
    while (table[index].key != 0 && table[index].key != key) index = (index + 1) % SLOTS;
    return &table[index];
}

int main(void) {
    // The generator never gives zero, and repeats no number this soon.
    for (uint32_t i = 0; i < KEYS; i++) {
        keys[i] = next_random();
        *find(keys[i]) = (struct Slot){keys[i], i};
    }
    for (uint32_t i = 0; i < KEYS; i++) {
        CHECK(find(keys[i])->value == i);
        CHECK(find(next_random())->key == 0);
    }
    return 0;
}
