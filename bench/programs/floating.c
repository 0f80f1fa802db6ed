// Bound by floating point: Cholesky's factorisation in double precision, and an orbit in single.
#include <math.h>

#include "bench.h"

enum { N = 20 };

static double matrix[N][N], lower[N][N];

static NOINLINE void factorise(void) {
    for (int i = 0; i < N; i++) {
        for (int j = 0; j <= i; j++) {
            double sum = matrix[i][j];
            for (int k = 0; k < j; k++) sum -= lower[i][k] * lower[j][k];
            lower[i][j] = i == j ? sqrt(sum) : sum / lower[j][j];
        }
    }
}

static NOINLINE double worst_residual(void) {
    double worst = 0;
    for (int i = 0; i < N; i++) {
        for (int j = 0; j <= i; j++) {
            double sum = 0;
            for (int k = 0; k <= j; k++) sum += lower[i][k] * lower[j][k];
            if (fabs(sum - matrix[i][j]) > worst) worst = fabs(sum - matrix[i][j]);
        }
    }
    return worst;
}

// Returns the final energy of a body that starts at distance 1 from a unit mass.
static NOINLINE float orbit(float speed) {
    const float step = 0.004f;
    float x = 1, y = 0, vx = 0, vy = speed;
    for (int i = 0; i < 200; i++) {
        float squared = x * x + y * y, pull = step / (squared * sqrtf(squared));
        vx -= x * pull;
        vy -= y * pull;
        x += vx * step;
        y += vy * step;
    }
    return (vx * vx + vy * vy) / 2 - 1 / sqrtf(x * x + y * y);
}

int main(void) {
    for (int round = 0; round < FLOAT_ROUNDS(8); round++) {
        for (int i = 0; i < N; i++) {
            for (int j = 0; j <= i; j++) matrix[i][j] = next_random() * 0x1p-32 + (i == j ? N : 0);
        }
        factorise();
        CHECK(worst_residual() < 1e-12);
        float speed = 1 + round * 0.02f;
        CHECK(fabsf(orbit(speed) - (speed * speed / 2 - 1)) < 0.01f);
    }
    return 0;
}
