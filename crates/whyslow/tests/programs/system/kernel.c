// Each CPU runs a scheduler, which takes whichever task has waited longest. So tasks move between CPUs.
#include "system.h"

#define STACK_WORDS 1024

enum state { READY, RUNNING, ENDED };

static struct task {
    word *sp;
    enum state state;
    word left_at;
    word stack[STACK_WORDS] __attribute__((aligned(16)));
} tasks[TASKS];

static struct cpu {
    word *sp;
    struct task *task;
} cpus[2];

static int queue_lock, is_ready;
static word switches, faults, ticks, began;

KEEP static void lock(void) {
    while (__atomic_exchange_n(&queue_lock, 1, __ATOMIC_ACQUIRE)) {
    }
}

KEEP static void unlock(void) { __atomic_store_n(&queue_lock, 0, __ATOMIC_RELEASE); }

KEEP static void leave_cpu(enum state state) {
    lock();
    struct cpu *cpu = &cpus[cpu_number()];
    cpu->task->state = state;
    cpu->task->left_at = ++switches;
    switch_to(&cpu->task->sp, &cpu->sp);
    unlock();
}

KEEP static void start_task(void) {
    word task = cpus[cpu_number()].task - tasks;
    unlock();
    enter_user(task, HEAP - task * 4 * PAGE);
}

KEEP void on_call(word number) { leave_cpu(number == CALL_EXIT ? ENDED : READY); }

KEEP void on_page_fault(word address) {
    faults++;
    map_heap_page((address - HEAP) / PAGE);
}

KEEP void on_timer(void) {
    __atomic_add_fetch(&ticks, 1, __ATOMIC_RELAXED);
    start_timer();
    if (cpus[cpu_number()].task) leave_cpu(READY);
}

KEEP static void put_number(word number) {
    if (number >= 10) put_number(number / 10);
    put_char('0' + number % 10);
}

KEEP static void report(const char *name, word value) {
    while (*name) put_char(*name++);
    put_char(' ');
    put_number(value);
    put_char('\n');
}

// The two are alike up to their readings, so that as many instructions lie between those as between their entries.
KEEP static word begin_count(void) { return read_clock(); }
KEEP static word end_count(void) { return read_clock(); }

KEEP static void shut_down(void) {
    report("clock", end_count() - began);
    report("switches", 2 * switches);
    report("faults", faults);
    report("ticks", ticks);
    power_off();
}

// A task that has just left this CPU is kept for the other one, unless this one has slept since.
KEEP static struct task *choose(struct task *last) {
    struct task *next = 0;
    int ended = 0;
    for (struct task *task = tasks; task < tasks + TASKS; task++) {
        ended += task->state == ENDED;
        if (task->state == READY && task != last && (!next || task->left_at < next->left_at)) next = task;
    }
    if (ended == TASKS) shut_down();
    return next;
}

KEEP static void schedule(struct cpu *cpu) {
    struct task *last = 0;
    for (;;) {
        lock();
        struct task *task = choose(is_ready > 1 ? last : 0);
        if (task) {
            cpu->task = task;
            task->state = RUNNING;
            set_kernel_stack((word)(task->stack + STACK_WORDS));
            switch_to(&cpu->sp, &task->sp);
            cpu->task = 0;
        }
        unlock();
        if (!task) sleep_until_interrupt();
        last = task;
    }
}

KEEP void kernel_main(word cpu) {
    if (cpu == 0) {
        for (struct task *task = tasks; task < tasks + TASKS; task++) {
            task->stack[STACK_WORDS - 2] = (word)start_task;
            task->sp = task->stack + STACK_WORDS - 1 - switch_frame_words;
        }
        began = begin_count();
    }
    while (cpu > 0 && !__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE)) {
    }
    __atomic_add_fetch(&is_ready, 1, __ATOMIC_RELEASE);
    start_timer();
    schedule(&cpus[cpu]);
}
