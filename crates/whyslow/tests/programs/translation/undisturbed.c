// Loads a library, and prints whatever trace of other processes and descriptors that leaves.
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int signals;
static void count(int signal) { signals++; }

int main(void) {
  signal(SIGCHLD, count);
  int (*version)(void) = (int (*)(void))dlsym(dlopen("./one.so", RTLD_NOW), "version");
  int value = version(), child = waitpid(-1, 0, WNOHANG | __WALL);
  printf("version %d, child %d, signals %d, descriptor %d\n", value, child, signals, dup(0));
}
