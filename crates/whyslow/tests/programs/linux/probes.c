/* Optional calls fail quietly, hwprobe answers, and an unknown call gives ENOSYS. */
#include "check.h"

enum { HWPROBE = 258, UNKNOWN = 4000 };

int main(void) {
    FAILS(syscall(SYS_clone3, 0, 0), ENOSYS);
    FAILS(syscall(SYS_rseq, 0, 0, 0, 0), ENOSYS);
    long pairs[][2] = {{3}, {4}, {1000}};
    CHECK(syscall(HWPROBE, pairs, 3, 0, 0, 0) == 0 && pairs[0][1] == 1 && pairs[2][0] == -1);
    CHECK((pairs[1][1] & 0x3f) == 0x3b); /* F and D, C, Zba, Zbb and Zbs, but not V. */
    for (int round = 0; round < 3; round++) FAILS(syscall(UNKNOWN), ENOSYS);
}
