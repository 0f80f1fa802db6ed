#include "../work.h"

APART static void helper(void) {
    for (int i = 0; i < 3000; i++) sink += i;
}

void left(void) {
    helper();
    sink = 1;
}
