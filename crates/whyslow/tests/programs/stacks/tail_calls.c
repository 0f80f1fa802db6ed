// stack: main;last;mark 3
// stack: main;other;mark 50
// stack: main;outer;last;mark 50
// stack: main;outer;other;mark 50
// stack: main;outer;mark 100
// stack: main;mark 1
// calls: first 1
// calls: second 2
// calls: last 53
// calls: other 100
// calls: ping 5001
// calls: pong 5000
#include "mark.h"

FUNCTION void last(void) { MARK(); }
FUNCTION void other(void) { MARK(); }
FUNCTION void second(void) { last(); }
FUNCTION void first(void) { second(); }
FUNCTION void through(void (*target)(void)) { target(); }

void pong(int n);
FUNCTION void ping(int n) { n ? pong(n) : last(); }
FUNCTION void pong(int n) { ping(n - 1); }

FUNCTION void outer(int n) {
    through(n % 4 < 2 ? last : other);
    MARK();
}

int main(void) {
    first();
    second();
    ping(5000);
    for (int i = 0; i < 50; i++) through(other);
    for (int i = 0; i < 100; i++) outer(i);
    MARK();
}
