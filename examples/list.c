/* Misses that cannot overlap: a linked list whose nodes are scattered. The fix lays them out in the list's order. */
#include "example.h"

enum { COUNT = 1 << 17, ROUNDS = 32 };

static struct node {
    struct node *next;
    uint64_t value;
} nodes[COUNT];
static uint32_t place[COUNT];

AS_WRITTEN static uint64_t sum(const struct node *node) {
    uint64_t total = 0;
    for (; node; node = node->next) total += node->value;
    return total;
}

int main(int argc, char **argv) {
    arrange(place, COUNT, !asked_for("fixed", argc, argv));
    struct node *head = NULL;
    for (size_t i = COUNT; i-- > 0;) {
        nodes[place[i]] = (struct node){head, i};
        head = &nodes[place[i]];
    }
    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) total += sum(head);
    printf("%llu\n", (unsigned long long)total);
}
