// Each coroutine has a root of its own, which on RISC-V is in libc.
// stack: *;producer;yield;mark 21
// stack: *;producer;mark 1
// stack: *;consumer;yield;mark 21
// stack: *;consumer;mark 1
// stack: main;begin;mark 2
// stack: main;resume;mark 42
// stack: main;mark 1
// calls: yield 42
// calls: resume 42
#include <ucontext.h>

#include "mark.h"

static ucontext_t scheduler, tasks[2];

FUNCTION void yield(int task) {
    swapcontext(&tasks[task], &scheduler);
    MARK();
}

FUNCTION void producer(void) {
    for (int i = 0; i < 21; i++) yield(0);
    MARK();
}

FUNCTION void consumer(void) {
    for (int i = 0; i < 21; i++) yield(1);
    MARK();
}

FUNCTION void begin(int task, void (*body)(void), char *stack, size_t size) {
    getcontext(&tasks[task]);
    tasks[task].uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    tasks[task].uc_link = &scheduler;
    makecontext(&tasks[task], body, 0);
    swapcontext(&scheduler, &tasks[task]);
    MARK();
}

FUNCTION void resume(int task) {
    swapcontext(&scheduler, &tasks[task]);
    MARK();
}

int main(void) {
    static char far_below[1 << 15];
    char just_above[1 << 15];
    begin(0, producer, far_below, sizeof far_below);
    begin(1, consumer, just_above, sizeof just_above);
    for (int i = 0; i < 42; i++) resume(i % 2);
    MARK();
}
