/* Two matrix products with the same arithmetic and very different costs. Run scripts/demo to see why. */
#include <stdio.h>
#include <string.h>

/* Keeps each product a function of its own, under its own name. */
#define SEPARATE __attribute__((noipa))

enum { N = 256 };
static double a[N][N], b[N][N], first[N][N], second[N][N];

/* The textbook order walks down a column of b: each step needs another cache line. */
SEPARATE static void multiply_by_columns(double product[N][N]) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            for (int k = 0; k < N; k++)
                product[i][j] += a[i][k] * b[k][j];
}

/* With the inner loops swapped it walks along a row: a cache line serves eight steps. */
SEPARATE static void multiply_by_rows(double product[N][N]) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++)
            for (int j = 0; j < N; j++)
                product[i][j] += a[i][k] * b[k][j];
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            a[i][j] = i + j;
            b[i][j] = i - j;
        }
    multiply_by_columns(first);
    multiply_by_rows(second);
    int differ = memcmp(first, second, sizeof first) != 0;
    puts(differ ? "The products differ." : "The products are equal.");
    return differ;
}
