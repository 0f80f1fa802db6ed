#include <stdio.h>
#include <stdlib.h>

static inline int square(int x) { return x * x; }

static inline int sum_of_squares(int n) {
    int sum = 0;
    for (int i = 0; i < n; i++) sum += square(i + rand());
    return sum;
}

__attribute__((noinline)) static int scaled(int n, int factor) { return sum_of_squares(n) * factor; }

__attribute__((noipa)) int report(int value) { return printf("%d\n", value) < 0; }

int __report_alias(int value) __attribute__((alias("report")));

int main(int argc, char **argv) { return report(scaled(argc, 3) + puts(argv[0])) + 1; }
