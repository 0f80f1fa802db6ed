// Store streams and write-backs: fills, copies, combines and transposes arrays larger than the cache.
#include <string.h>

#include "bench.h"

enum { SIDE = 96, N = SIDE * SIDE };

static uint32_t a[N], b[N], c[N];

int main(void) {
    for (uint32_t i = 0; i < N; i++) a[i] = i;
    memcpy(b, a, sizeof b / 4);
    for (uint32_t i = N / 4; i < N; i++) b[i] = a[i];
    for (uint32_t i = 0; i < N; i++) c[i] = a[i] + 2 * b[i];
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) a[column * SIDE + row] = c[row * SIDE + column];
    }
    uint32_t sum = 0;
    for (uint32_t i = 0; i < N; i++) sum += a[i];
    CHECK(sum == 3u * (N * (N - 1) / 2) && a[1] == 3 * SIDE);
    return 0;
}
