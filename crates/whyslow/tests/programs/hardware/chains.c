// Short independent chains of loads or additions, which a large window overlaps; or a branch that cannot be predicted.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOUR(step) step step step step
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

static void *cell = &cell;

static void loads(void) {
    for (int turn = 0; turn < 10000; turn++) {
        void **link = &cell;
        OPAQUE(link);
        FOUR(FOUR(link = *link; OPAQUE(link);))
    }
}

static void additions(void) {
    for (long turn = 0; turn < 10000; turn++) {
        long sum = turn;
        FOUR(FOUR(sum += turn; OPAQUE(sum); sum ^= turn; OPAQUE(sum);))
    }
}

__attribute__((noinline)) static unsigned long scramble(unsigned long state) {
    return state * 6364136223846793005 + 1442695040888963407;
}

static void branches(void) {
    unsigned long state = 1;
    for (int turn = 0; turn < 40000; turn++) {
        state = scramble(state);
        if (state >> 63) {
            __asm__ volatile("nop");
        }
    }
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "loads")) {
        loads();
    } else if (!strcmp(mode, "additions")) {
        additions();
    } else if (!strcmp(mode, "fork")) {
        fork();
        branches();
        wait(NULL);
    } else {
        branches();
    }
}
