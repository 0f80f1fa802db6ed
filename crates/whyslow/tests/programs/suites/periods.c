/* Holds at most 3,000 bytes in each of two regions, which Callgrind's requests cut into stretches. */
#include <pthread.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

#include "whyslow_regions.h"

static void *hold(void *bytes) {
    void *volatile block = malloc((size_t)bytes);
    free(block);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold, (void *)8);
    pthread_join(thread, NULL);
    size_t sizes[] = {1000, 3000, 2000};
    for (int round = 0; round < 3; round++) {
        CALLGRIND_ZERO_STATS;
        hold((void *)sizes[round]);
        CALLGRIND_DUMP_STATS_AT(" dumped ");
    }
    WHYSLOW_BEGIN("");
    for (int round = 0; round < 3; round++) {
        hold((void *)sizes[round]);
        CALLGRIND_ZERO_STATS;
    }
    WHYSLOW_END("");
}
