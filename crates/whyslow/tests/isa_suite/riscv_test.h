// The suite's own environment, which the Ibex package patched to report to its testbench. This reports through
// `tohost` again: the environment's trap handler stores TESTNUM there, 1 for a pass or twice the failing case plus 1.

#include_next "riscv_test.h"

#undef RVTEST_PASS
#define RVTEST_PASS fence; li TESTNUM, 1; li a7, 93; li a0, 0; ecall

// A failure before the first case must not look like a pass.
#undef RVTEST_FAIL
#define RVTEST_FAIL fence; seqz a0, TESTNUM; or TESTNUM, TESTNUM, a0; slli TESTNUM, TESTNUM, 1; ori TESTNUM, TESTNUM, 1; ecall
