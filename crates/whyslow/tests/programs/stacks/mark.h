// `mark` is a single instruction, so the instructions under a stack that ends in it count the arrivals by that stack.
// Each program lists all such stacks in `stack:` comments, and some call counts in `calls:` comments.
#include <stdlib.h>

#ifdef __cplusplus
#define FUNCTION extern "C" __attribute__((noipa))
#else
#define FUNCTION __attribute__((noipa))
#endif

FUNCTION void mark(void) {}

// The empty statement keeps the call from becoming a tail call.
#define MARK()                \
    do {                      \
        mark();               \
        __asm__ volatile(""); \
    } while (0)

#define CHECK(condition) ((condition) ? (void)0 : abort())
