// Preloaded, this makes perf_event_open answer as some other kernel would. KERNEL says which.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    struct perf_event_attr attr;
    if (number == SYS_perf_event_open) {
        const char *kernel = getenv("KERNEL");
        attr = *(struct perf_event_attr *)a;
        a = (long)&attr;
        if (!strcmp(kernel, "sandbox")) return errno = ENOSYS, -1;
        if (!strcmp(kernel, "old") && (attr.mmap2 || attr.sample_stack_user)) return errno = EINVAL, -1;
        if (attr.type == PERF_TYPE_HARDWARE) {
            if (strcmp(kernel, "counting")) return errno = ENOENT, -1;
            // A nanosecond stands in for a cycle.
            attr.type = PERF_TYPE_SOFTWARE, attr.config = PERF_COUNT_SW_TASK_CLOCK;
        }
    }
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}
