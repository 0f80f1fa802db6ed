// Two threads and then a child call `work` three times each.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) void work(void) {
    for (int left = 400000; left; left--) __asm__ volatile("");
}

static void *thrice(void *unused) {
    for (int i = 0; i < 3; i++) work();
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, thrice, 0);
    thrice(0);
    pthread_join(other, 0);
    if (fork() == 0) thrice(0);
    else wait(0);
}
