/* Timers interrupt running code, which keeps its registers. */
#include "check.h"
#include <semaphore.h>

static volatile int ticks;
static sem_t rung;

static void tick(int signal, siginfo_t *info, void *context) {
    ticks++;
#ifdef __x86_64__
    __asm__ volatile("xorps %%xmm0, %%xmm0; xorps %%xmm1, %%xmm1; xorps %%xmm2, %%xmm2" ::: "xmm0", "xmm1", "xmm2");
    __builtin_ia32_ldmxcsr(0x7f80);
#else
    __asm__ volatile("fmv.d.x fa5, zero; fmv.d.x fa4, zero; fmv.d.x fa3, zero; fsrmi 1" ::: "fa3", "fa4", "fa5");
#endif
}

static void ring(union sigval value) {
    sem_post(value.sival_ptr);
}

int main(void) {
    handle(SIGPROF, tick, 0);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 100}, {0, 100}}, 0) == 0);
    double sum = 0;
    long rounds = 0;
    for (; ticks < 5; rounds++) sum += 0.5;
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){}, 0) == 0 && sum == rounds * 0.5);
    long rounding;
#ifdef __x86_64__
    rounding = __builtin_ia32_stmxcsr() >> 13 & 3;
#else
    __asm__ volatile("frrm %0" : "=r"(rounding));
#endif
    CHECK(rounding == 0);

    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring, .sigev_value.sival_ptr = &rung};
    CHECK(sem_init(&rung, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    long before = milliseconds();
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, 0) == 0);
    CHECK(sem_wait(&rung) == 0 && milliseconds() - before >= 20 && timer_delete(timer) == 0);
    CHECK(alarm(100) == 0 && alarm(0) > 50);
}
