// Dijkstra's algorithm with a binary heap, on a random graph larger than the data cache.
#include "bench.h"

enum { NODES = 1024, DEGREE = 5 };

typedef struct {
    uint32_t node, length;
} Path;

static Path edges[NODES][DEGREE], heap[NODES * DEGREE];
static uint32_t distance[NODES], parent[NODES];
static unsigned waiting;

static void push(Path path) {
    unsigned at = waiting++;
    for (; at > 0 && heap[(at - 1) / 2].length > path.length; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = path;
}

static Path pop(void) {
    Path first = heap[0], last = heap[--waiting];
    unsigned at = 0;
    for (unsigned child; (child = 2 * at + 1) < waiting; at = child) {
        if (child + 1 < waiting && heap[child + 1].length < heap[child].length) child++;
        if (last.length <= heap[child].length) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

int main(void) {
    for (unsigned node = 0; node < NODES; node++) {
        distance[node] = node == 0 ? 0 : UINT32_MAX;
        for (int k = 0; k < DEGREE; k++) {
            uint32_t to = (k == 0 ? node + 1 : next_random()) % NODES;
            edges[node][k] = (Path){to, 1 + next_random() % 256};
        }
    }
    for (push((Path){0, 0}); waiting > 0;) {
        Path path = pop();
        if (path.length > distance[path.node]) continue;
        for (Path *edge = edges[path.node]; edge < edges[path.node] + DEGREE; edge++) {
            if (path.length + edge->length >= distance[edge->node]) continue;
            distance[edge->node] = path.length + edge->length;
            parent[edge->node] = path.node;
            push((Path){edge->node, distance[edge->node]});
        }
    }
    for (unsigned node = 0; node < NODES; node++) {
        CHECK(node == 0 || distance[parent[node]] < distance[node]);
        for (int k = 0; k < DEGREE; k++) {
            CHECK(distance[edges[node][k].node] <= distance[node] + edges[node][k].length);
        }
    }
    return 0;
}
