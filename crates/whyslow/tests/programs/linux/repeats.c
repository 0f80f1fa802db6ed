/* Prints everything that differs between runs on a real computer. */
#include "check.h"
#include <sys/auxv.h>
#include <sys/random.h>

static volatile long races;

static void *race(void *unused) {
    for (int round = 0; round < 100000; round++) races = races * 3 + round;
    return 0;
}

int main(int argc, char **argv) {
    long random[2];
    CHECK(getrandom(random, 8, 0) == 8 && read(open("/dev/urandom", O_RDONLY), random + 1, 8) == 8);
    printf("%p %p %p %p %p\n", (void *)random, argv[0], malloc(1), malloc(1 << 20), (void *)printf);
    printf("%lx %lx %lx %d\n", random[0], random[1], *(long *)getauxval(AT_RANDOM), getpid());
    pthread_t other = start(race, 0);
    race(0), join(other);
    long before = milliseconds();
    CHECK(sleep(86400) == 0 && (milliseconds() - before) / 1000 == 86400);
    printf("%ld %ld %ld\n", races, time(0), clock());
}
