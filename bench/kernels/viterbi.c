// A Viterbi decoder of rate 1/2: add, compare and select for each symbol, then the trace back.
#include "kernel.h"

KERNEL void kernel(const int8_t *restrict soft, const int8_t *restrict signs, int32_t *restrict old,
                   int32_t *restrict new, uint8_t *restrict choices, uint8_t *restrict bits, int symbols, int states) {
    int half = states / 2;
    for (int t = 0; t < symbols; t++) {
        int first = soft[2 * t], second = soft[2 * t + 1];
        uint8_t *choice = choices + t * states;
        for (int s = 0; s < half; s++) {
            int branch = signs[2 * s] * first + signs[2 * s + 1] * second;
            int a = old[s] + branch, b = old[s + half] - branch, c = old[s] - branch, d = old[s + half] + branch;
            new[2 * s] = a > b ? a : b, choice[2 * s] = b > a;
            new[2 * s + 1] = c > d ? c : d, choice[2 * s + 1] = d > c;
        }
        for (int s = 0; s < states; s++) old[s] = new[s] - new[0];
    }
    for (int t = symbols - 1, s = 0; t >= 0; t--) {
        bits[t] = s & 1;
        s = s >> 1 | (choices[t * states + s] ? half : 0);
    }
}

static int8_t soft[2 * 96], signs[64];
static int32_t old[64], new[64];
static uint8_t choices[96 * 64], bits[96];

static void run(void) {
    FILL(soft, 6);
    for (int at = 0; at < 64; at++) signs[at] = noise(1) | 1;
    kernel(soft, signs, old, new, choices, bits, 96, 64);
    DIGEST(bits);
}
