// The product of two square matrices of integers.
#include "kernel.h"

KERNEL void kernel(const int32_t *restrict a, const int32_t *restrict b, int32_t *restrict product, int size) {
    for (int row = 0; row < size; row++)
        for (int column = 0; column < size; column++) {
            int32_t sum = 0;
            for (int k = 0; k < size; k++) sum += a[row * size + k] * b[k * size + column];
            product[row * size + column] = sum;
        }
}

static int32_t a[32 * 32], b[32 * 32], product[32 * 32];

static void run(void) {
    FILL(a, 12);
    FILL(b, 12);
    kernel(a, b, product, 32);
    DIGEST(product);
}
