// Bound by the multiplier: integer matrices, and schoolbook products of long numbers.
#include "bench.h"

enum { N = 24, LIMBS = 32 };

static int32_t left[N][N], right[N][N], product[N][N];

static NOINLINE void multiply_matrices(void) {
    for (int i = 0; i < N; i++) {
        for (int j = 0; j < N; j++) {
            int32_t sum = 0;
            for (int k = 0; k < N; k++) sum += left[i][k] * right[k][j];
            product[i][j] = sum;
        }
    }
}

static NOINLINE void multiply_limbs(uint32_t *result, const uint32_t *a, const uint32_t *b) {
    for (int i = 0; i < LIMBS; i++) result[i] = 0;
    for (int i = 0; i < LIMBS; i++) {
        uint64_t carry = 0;
        for (int j = 0; j < LIMBS; j++) {
            carry += (uint64_t)a[i] * b[j] + result[i + j];
            result[i + j] = carry;
            carry >>= 32;
        }
        result[i + LIMBS] = carry;
    }
}

// 2^32 leaves 1 when divided by 65535, so a number's residue is that of the sum of its limbs.
static uint32_t residue(const uint32_t *limbs, int count) {
    uint32_t sum = 0;
    for (int i = 0; i < count; i++) sum += (limbs[i] >> 16) + (limbs[i] & 0xffff);
    return sum % 65535;
}

int main(void) {
    int32_t column_sums[N] = {0}, row_sums[N] = {0}, difference = 0;
    for (int i = 0; i < N; i++) {
        for (int j = 0; j < N; j++) {
            column_sums[j] += left[i][j] = (int8_t)next_random();
            row_sums[i] += right[i][j] = next_random() % 1000;
        }
    }
    multiply_matrices();
    for (int i = 0; i < N; i++) {
        difference += column_sums[i] * row_sums[i];
        for (int j = 0; j < N; j++) difference -= product[i][j];
    }
    CHECK(difference == 0);

    for (int round = 0; round < 10; round++) {
        uint32_t a[LIMBS], b[LIMBS], result[2 * LIMBS];
        for (int i = 0; i < LIMBS; i++) a[i] = next_random(), b[i] = next_random();
        multiply_limbs(result, a, b);
        CHECK(residue(result, 2 * LIMBS) == residue(a, LIMBS) * residue(b, LIMBS) % 65535);
    }
    return 0;
}
