/* Code that is rewritten in place, through a second mapping, or between calls of mprotect. */
#include "check.h"

static void emit_return(char *code, int value) {
#ifdef __x86_64__
    char load_then_return[8] = {0xb8, value, 0, 0, 0, 0xc3};
#else
    uint32_t load_then_return[] = {value << 20 | 0x513, 0x8067};
#endif
    memcpy(code, load_then_return, 8);
}

static int call(char *code) {
    __builtin___clear_cache(code, code + 8);
    return ((int (*)(void))code)();
}

int main(void) {
    int file = memfd_create("code", 0);
    CHECK(ftruncate(file, PAGE) == 0);
    char *writable = mmap(0, PAGE, READ_WRITE, MAP_SHARED, file, 0);
    char *executable = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    char *both = map(PAGE, READ_WRITE | PROT_EXEC, MAP_PRIVATE), *flipped = map(PAGE, PROT_NONE, MAP_PRIVATE);
    for (int value = 1; value < 20; value++) {
        emit_return(both, value);
        CHECK(call(both) == value);
        emit_return(writable, value);
        CHECK(mprotect(flipped, PAGE, READ_WRITE) == 0);
        emit_return(flipped, value);
        CHECK(mprotect(flipped, PAGE, PROT_READ | PROT_EXEC) == 0 && call(flipped) == value);
#ifndef QEMU /* It does not notice writes through another mapping. */
        CHECK(call(executable) == value);
#endif
    }
}
