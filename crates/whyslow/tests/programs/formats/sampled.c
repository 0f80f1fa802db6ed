// Spends its time under known stacks: in a thread, in a child, and in code that only a perf map names.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void mix(long value) { sink += value * value; }

SEPARATE void leaf(long turns) {
    for (long turn = 0; turn < turns; turn++) mix(turn);
}

SEPARATE void middle(long turns) {
    leaf(turns);
    sink++;
}

SEPARATE void *in_thread(void *unused) {
    middle(20000000);
    return unused;
}

SEPARATE void in_child(void) {
    middle(20000000);
    _exit(0);
}

SEPARATE void run_generated_code(void) {
    // dec %rdi; jnz back; ret
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx generated\n", (unsigned long)code, sizeof loop);
    fclose(map);
    fprintf(stderr, "%s\n", path);
    ((void (*)(long))code)(50000000);
}

int main(int count, char **arguments) {
    if (count > 1) {
        run_generated_code();
        return 0;
    }
    if (fork() == 0) in_child();
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    middle(20000000);
    for (int call = 0; call < 100000; call++) getppid();
    pthread_join(thread, 0);
    wait(0);
}
