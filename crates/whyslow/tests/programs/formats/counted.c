// Calls one function from two places, recurses directly and mutually, and is called back by the C library.
#include <stdlib.h>

#define SEPARATE __attribute__((noipa))

static volatile long sink;

SEPARATE void shared(int turns) {
    while (turns--) sink++;
}

SEPARATE int odd(int n);
SEPARATE int even(int n) { return n ? odd(n - 1) + (int)sink % 2 : 1; }
SEPARATE int odd(int n) { return n ? even(n - 1) + (int)sink % 2 : 0; }
SEPARATE long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

SEPARATE int compare(const void *a, const void *b) {
    shared(3);
    return *(const int *)a - *(const int *)b;
}

SEPARATE void sort(void) {
    static int numbers[500];
    for (int index = 0; index < 500; index++) numbers[index] = index * 7919 % 500;
    qsort(numbers, 500, sizeof *numbers, compare);
}

int main(void) {
    shared(10000);
    sort();
    sink = even(1000) + fibonacci(15);
    return 0;
}
