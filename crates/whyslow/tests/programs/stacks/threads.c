// stack: *;worker;step;mark 600000
// stack: *;worker;mark 3
// stack: main;step;mark 200000
// stack: main;mark 1
// calls: worker 3
// calls: step 800000
#include <pthread.h>

#include "mark.h"

// Enough for every thread to be preempted in the middle of its calls.
enum { STEPS = 200000 };

FUNCTION void step(void) { MARK(); }

FUNCTION void *worker(void *unused) {
    for (int i = 0; i < STEPS; i++) step();
    MARK();
    return unused;
}

int main(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&threads[i], NULL, worker, NULL));
    for (int i = 0; i < STEPS; i++) step();
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    MARK();
}
