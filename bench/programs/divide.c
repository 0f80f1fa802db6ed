// Bound by division, on operands of every size: Euclid, trial division, digits and modular powers.
#include "bench.h"

static NOINLINE unsigned long gcd(unsigned long a, unsigned long b) {
    while (b != 0) {
        unsigned long rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static NOINLINE int is_prime(int n) {
    for (int divisor = 2; divisor * divisor <= n; divisor++) {
        if (n % divisor == 0) return 0;
    }
    return 1;
}

static NOINLINE uint32_t power(uint32_t base, uint32_t exponent, uint32_t modulus) {
    uint32_t result = 1;
    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1) result = result * base % modulus;
        base = base * base % modulus;
    }
    return result;
}

static NOINLINE long digit_sum(long value, long base) {
    long sum = 0;
    for (; value != 0; value /= base) sum += value % base;
    return sum;
}

static unsigned long random_word(void) {
    uint64_t high = next_random();
    return high << 32 | next_random();
}

int main(void) {
    for (int i = 0; i < 150; i++) {
        unsigned long a = random_word() | 1, b = random_word(), common = gcd(a, b);
        CHECK(a % common == 0 && b % common == 0);
    }
    int primes = 0;
    for (int n = 2; n < 1000; n++) {
        if (!is_prime(n)) continue;
        primes++;
        CHECK(n == 2 || power(2, n - 1, n) == 1);
    }
    CHECK(primes == 168);
    for (int i = 0; i < 200; i++) {
        long value = random_word(), base = 3 + next_random() % 200;
        CHECK((value - digit_sum(value, base)) % (base - 1) == 0);
    }
    return 0;
}
