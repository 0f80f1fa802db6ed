/* Built several ways. -DCHANGED moves all code, doubles the work of right/work.c, and swaps one function for another. */
#include "work.h"

volatile long sink;

#ifdef CHANGED
#define HASH "fedcba9876543210E.llvm.4242"
APART static void arrived(void) {
    for (int i = 1; i < 300; i++) sink = sink / i + (sink >> 3) % 7 + (sink ^ 0x5a5a5a5a5a5a);
}
#else
#define HASH "0123456789abcdefE"
APART static void departed(void) {
    for (int i = 0; i < 200; i++) sink = i;
}
#endif

APART void rusty(void) __asm__("_ZN3app5parse17h" HASH);
void rusty(void) {
    for (int i = 0; i < 400; i++) sink |= i;
}

/* At -O3 this becomes cloned.constprop.0. */
__attribute__((noinline)) static void cloned(int rounds) {
    for (int i = 0; i < rounds; i++) sink -= i;
}

static void small(void) {
    for (int i = 0; i < 500; i++) sink &= i;
}

int main(void) {
#ifdef CHANGED
    arrived();
#endif
    left();
    right();
    rusty();
    cloned(600);
    small();
#ifndef CHANGED
    departed();
#endif
    return 0;
}
