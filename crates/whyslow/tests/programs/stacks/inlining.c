// stack: main;host;outer;inner;mark 4
// stack: main;host;outer;mark 2
// stack: main;host;mark 1
// stack: main;inner;mark 1
// calls: host 1
#include "mark.h"

static inline __attribute__((always_inline)) void inner(void) { MARK(); }

static inline __attribute__((always_inline)) void outer(void) {
    inner();
    MARK();
    inner();
}

FUNCTION void host(void) {
    outer();
    outer();
    MARK();
}

int main(void) {
    host();
    inner();
}
