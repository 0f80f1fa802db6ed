#include "../work.h"

#ifdef CHANGED
#define ROUNDS 2000
#else
#define ROUNDS 1000
#endif

APART static void helper(void) {
    for (int i = 0; i < ROUNDS; i++) sink *= i;
}

void right(void) {
    sink = 2;
    helper();
    sink = 3;
}
