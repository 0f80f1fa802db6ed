// stack: main;attempt;middle;bottom;mark 100
// stack: main;attempt;recover;mark 100
// stack: main;attempt;mark 100
// stack: main;nest;mark 3
// stack: main;mark 1
// calls: attempt 100
// calls: middle 600
// calls: recover 100
#include <setjmp.h>

#include "mark.h"

static jmp_buf place;

FUNCTION void bottom(void) {
    MARK();
    longjmp(place, 1);
}

FUNCTION void middle(int n) {
    n ? middle(n - 1) : bottom();
    MARK();
}

FUNCTION void recover(void) { MARK(); }

FUNCTION void attempt(void) {
    setjmp(place) ? recover() : middle(5);
    MARK();
}

// Jumps from one activation of a function to an earlier one, which leaves three to return.
FUNCTION void nest(int depth) {
    if (depth == 8) longjmp(place, 1);
    if (depth != 2 || !setjmp(place)) nest(depth + 1);
    MARK();
}

int main(void) {
    for (int i = 0; i < 100; i++) attempt();
    nest(0);
    MARK();
}
