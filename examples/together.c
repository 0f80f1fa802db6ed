/* Two fixes that pay only together. Each step follows a link that misses the first-level cache, and divides on a chain
   of its own that takes about as long. `layout` puts the links in order, `mask` replaces the division, and `fixed`
   does both. */
#include "example.h"

enum { COUNT = 1 << 14, SLOTS = 1 << 20, STEPS = 1 << 23 };

static struct node {
    struct node *next;
    uint64_t value;
} nodes[COUNT];
static uint32_t place[COUNT];

AS_WRITTEN static uint64_t walk_dividing(const struct node *node, uint64_t slots) {
    uint64_t slot = 0;
    for (size_t step = 0; step < STEPS; step++) {
        slot = (slot + node->value) % slots;
        node = node->next;
    }
    return slot;
}

/* The number of slots is a power of two, which the compiler could not know. */
AS_WRITTEN static uint64_t walk_masking(const struct node *node, uint64_t slots) {
    uint64_t slot = 0;
    for (size_t step = 0; step < STEPS; step++) {
        slot = (slot + node->value) & (slots - 1);
        node = node->next;
    }
    return slot;
}

int main(int argc, char **argv) {
    bool both = asked_for("fixed", argc, argv);
    bool in_order = both || asked_for("layout", argc, argv), masked = both || asked_for("mask", argc, argv);
    arrange(place, COUNT, !in_order);
    for (uint64_t i = 0; i < COUNT; i++)
        nodes[place[i]] = (struct node){&nodes[place[(i + 1) % COUNT]], i * i * i * 40503 + (i % 7 == 0)};
    printf("%llu\n", (unsigned long long)(masked ? walk_masking : walk_dividing)(&nodes[place[0]], SLOTS));
}
