// Bound by data misses: follows one random cycle through 128 KiB of nodes.
#include "bench.h"

enum { NODES = 2048, LAPS = 6 };

static struct Node {
    struct Node *next;
    uint32_t weight;
} __attribute__((aligned(64))) nodes[NODES];

int main(void) {
    for (unsigned i = 0; i < NODES; i++) nodes[i] = (struct Node){&nodes[i], i};
    // Sattolo's shuffle leaves a single cycle.
    for (unsigned i = NODES - 1; i > 0; i--) {
        unsigned j = (next_random() >> 16) * i >> 16;
        struct Node *next = nodes[i].next;
        nodes[i].next = nodes[j].next;
        nodes[j].next = next;
    }
    uint32_t total = 0;
    struct Node *node = nodes;
    for (unsigned step = 0; step < NODES * LAPS; step++) {
        total += node->weight;
        node = node->next;
    }
    CHECK(node == nodes && total == LAPS * (NODES * (NODES - 1) / 2));
    return 0;
}
