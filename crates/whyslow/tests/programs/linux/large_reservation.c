/* Reserves a terabyte, which Linux allows on x86-64. Exits with 3 if that fails. */
#include "check.h"

int main(void) {
    return mmap(0, 1L << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? 3 : 0;
}
