/* One thread writes more than a pipe holds while another counts. */
#include "check.h"

static volatile int is_done;

static void *count(void *unused) {
    while (!is_done) continue;
    return 0;
}

int main(void) {
    static char lines[PAGE];
    memset(lines, '\n', PAGE);
    pthread_t counter;
    CHECK(pthread_create(&counter, 0, count, 0) == 0);
    for (int page = 0; page < 64; page++) CHECK(write(1, lines, PAGE) == PAGE);
    is_done = 1;
    return pthread_join(counter, 0);
}
