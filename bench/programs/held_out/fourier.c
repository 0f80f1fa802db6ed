// A radix-2 Fourier transform and its inverse, with the C library's sine and cosine.
#include <math.h>

#include "bench.h"

enum { N = 128 };

typedef struct {
    double re, im;
} Complex;

static Complex original[N], values[N];

static NOINLINE void transform(double direction) {
    for (unsigned i = 1, j = 0; i < N; i++) {
        unsigned bit = N / 2;
        for (; j & bit; bit >>= 1) j ^= bit;
        j ^= bit;
        if (i < j) {
            Complex held = values[i];
            values[i] = values[j];
            values[j] = held;
        }
    }
    for (unsigned half = 1; half < N; half *= 2) {
        for (unsigned k = 0; k < half; k++) {
            double angle = direction * M_PI * k / half;
            Complex turn = {cos(angle), sin(angle)};
            for (Complex *a = values + k; a < values + N; a += 2 * half) {
                Complex *b = a + half;
                Complex turned = {b->re * turn.re - b->im * turn.im, b->re * turn.im + b->im * turn.re};
                *b = (Complex){a->re - turned.re, a->im - turned.im};
                *a = (Complex){a->re + turned.re, a->im + turned.im};
            }
        }
    }
}

int main(void) {
    for (int round = 0; round < FLOAT_ROUNDS(5); round++) {
        double sum = 0;
        for (int i = 0; i < N; i++) {
            values[i] = original[i] = (Complex){(int16_t)next_random(), (int16_t)next_random()};
            sum += values[i].re;
        }
        transform(-1);
        CHECK(fabs(values[0].re - sum) < 1e-6);
        transform(1);
        for (int i = 0; i < N; i++) {
            CHECK(fabs(values[i].re / N - original[i].re) + fabs(values[i].im / N - original[i].im) < 1e-6);
        }
    }
    return 0;
}
