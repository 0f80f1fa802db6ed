// stack: main;catcher;rethrower;guarded;thrower;mark 10
// stack: main;catcher;rethrower;guarded;Guard::~Guard();mark 10
// stack: main;catcher;rethrower;mark 10
// stack: main;catcher;handle;mark 10
// stack: main;catcher;mark 10
// stack: main;mark 1
// calls: thrower 40
// calls: catcher 10
// calls: Guard::~Guard() 10
#include "mark.h"

struct Guard {
    __attribute__((noipa)) ~Guard() { MARK(); }
};

FUNCTION void thrower(int depth) {
    if (depth) thrower(depth - 1);
    MARK();
    throw depth;
}

FUNCTION void guarded() {
    Guard guard;
    thrower(3);
}

FUNCTION void rethrower() {
    try {
        guarded();
    } catch (...) {
        MARK();
        throw;
    }
}

FUNCTION void handle() { MARK(); }

FUNCTION void catcher() {
    try {
        rethrower();
    } catch (int) {
        handle();
    }
    MARK();
}

int main() {
    for (int i = 0; i < 10; i++) catcher();
    MARK();
}
