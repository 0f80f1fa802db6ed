// stack: main;descend;mark 20001
// stack: main;even;mark 4
// stack: main;even;odd;mark 3
// stack: main;odd;mark 2
// stack: main;odd;even;mark 1
// stack: main;tree;mark 127
// stack: main;mark 1
// calls: descend 20001
// calls: even 5
// calls: odd 5
// calls: tree 127
#include "mark.h"

FUNCTION void descend(int n) {
    if (n) descend(n - 1);
    MARK();
}

void odd(int n);

FUNCTION void even(int n) {
    if (n) odd(n - 1);
    MARK();
}

FUNCTION void odd(int n) {
    if (n) even(n - 1);
    MARK();
}

FUNCTION void tree(int n) {
    if (n) tree(n - 1);
    MARK();
    if (n) tree(n - 1);
    __asm__ volatile("");
}

int main(void) {
    descend(20000);
    even(6);
    odd(2);
    tree(6);
    MARK();
}
