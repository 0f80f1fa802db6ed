// Grows an AVL tree on the C library's heap, then walks it.
#include <stdlib.h>

#include "bench.h"

enum { KEYS = 900 };

typedef struct Node {
    struct Node *child[2];
    uint32_t key;
    int height;
} Node;

static int height(const Node *node) { return node ? node->height : 0; }
static int lean(const Node *node, int side) { return height(node->child[side]) - height(node->child[!side]); }

static Node *measured(Node *node) {
    node->height = 1 + height(node->child[lean(node, 1) > 0]);
    return node;
}

static Node *lift(Node *node, int side) {
    Node *top = node->child[side];
    node->child[side] = top->child[!side];
    top->child[!side] = measured(node);
    return measured(top);
}

static Node *insert(Node *node, uint32_t key) {
    if (!node) {
        node = malloc(sizeof *node);
        CHECK(node);
        *node = (Node){.key = key, .height = 1};
        return node;
    }
    int side = key > node->key;
    node->child[side] = insert(node->child[side], key);
    if (lean(node, side) < 2) return measured(node);
    if (lean(node->child[side], side) < 0) node->child[side] = lift(node->child[side], !side);
    return lift(node, side);
}

static int count_in_order(const Node *node, uint32_t above, uint32_t below) {
    if (!node) return 0;
    CHECK(above < node->key && node->key < below && abs(lean(node, 0)) < 2);
    return 1 + count_in_order(node->child[0], above, node->key) + count_in_order(node->child[1], node->key, below);
}

int main(void) {
    Node *root = NULL;
    for (int i = 0; i < KEYS; i++) root = insert(root, next_random());
    CHECK(count_in_order(root, 0, UINT32_MAX) == KEYS);
    return 0;
}
