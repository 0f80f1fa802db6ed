// stack: main;search;lfind;compare;mark 12
// stack: main;search;mark 3
// stack: _start;__libc_start_main;?;exit;?;goodbye;mark 1
// calls: lfind 3
// calls: compare 12
#include <search.h>

#include "mark.h"

FUNCTION int compare(const void *a, const void *b) {
    MARK();
    return *(const int *)a - *(const int *)b;
}

FUNCTION void search(void) {
    static const int values[] = {1, 2, 3, 4, 5};
    size_t count = 5;
    CHECK(lfind(&values[3], values, &count, sizeof(int), compare) == &values[3]);
    MARK();
}

FUNCTION void goodbye(void) { MARK(); }

int main(void) {
    atexit(goodbye);
    for (int i = 0; i < 3; i++) search();
}
