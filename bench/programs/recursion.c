// Calls and returns, often deeper than a return stack: Fibonacci, Ackermann, Hanoi and queens.
#include "bench.h"

static NOINLINE int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static NOINLINE int ackermann(int m, int n) {
    if (m == 0) return n + 1;
    return ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}

static int heights[3] = {11};

static NOINLINE void hanoi(int discs, int from, int to) {
    if (discs == 0) return;
    hanoi(discs - 1, from, 3 - from - to);
    heights[from]--;
    heights[to]++;
    hanoi(discs - 1, 3 - from - to, to);
}

static NOINLINE int queens(unsigned free_columns, unsigned left, unsigned right) {
    if (free_columns == 0) return 1;
    int solutions = 0;
    for (unsigned safe = free_columns & ~(left | right); safe != 0; safe &= safe - 1) {
        unsigned queen = safe & -safe;
        solutions += queens(free_columns ^ queen, (left | queen) << 1, (right | queen) >> 1);
    }
    return solutions;
}

int main(void) {
    CHECK(fibonacci(18) == 2584);
    CHECK(ackermann(3, 4) == 125);
    hanoi(heights[0], 0, 2);
    CHECK(heights[0] == 0 && heights[2] == 11);
    CHECK(queens(0xff, 0, 0) == 92);
    return 0;
}
