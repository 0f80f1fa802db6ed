// Three functions, each held up by one thing, called in turn. Usage: phases ROUNDS [fork | threads | faults | fill]
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
enum { LINES = 1 << 15, STEPS = 2000 };

static struct { unsigned next, unused[15]; } lines[LINES];
static __thread unsigned long state = 88172645463325252;
static volatile unsigned long sink;
static int rounds;
static sigjmp_buf recovery;

static inline __attribute__((always_inline)) unsigned follow(unsigned line) {
  return lines[line].next;  // misses
}

APART unsigned chase(unsigned line) {
  for (int step = 0; step < STEPS; step++) line = follow(line);
  return line;
}

APART void guess(void) {
  unsigned long bits = state;
  for (int step = 0; step < STEPS; step++) {
    bits ^= bits << 13, bits ^= bits >> 7, bits ^= bits << 17;
    if (bits & 64) sink = bits;  // mispredicts
  }
  state = bits;
}

APART double divide(double value, int steps) {
  for (int step = 0; step < steps; step++) value = 1.7 / value;  // waits
  return value;
}

APART double briefly(void) { return divide(1.5, STEPS) + 1; }
APART double at_length(void) { return divide(1.5, 3 * STEPS) + 1; }

APART void *work(void *unused) {
  unsigned line = 0;
  for (int round = 0; round < rounds; round++) {
    line = chase(line);
    guess();
    sink = briefly() + at_length();
  }
  return unused;
}

static void recover(int signal) { siglongjmp(recovery, signal); }

APART void fault(volatile unsigned long *nowhere) {
  if (!sigsetjmp(recovery, 1)) sink = sink * 3 + *nowhere + 1;
}

#ifdef __x86_64__
APART void fill(void) {
  void *start = lines;
  size_t count = sizeof lines;
  __asm__ volatile("rep stosb" : "+D"(start), "+c"(count) : "a"(0) : "memory");
}
#endif

int main(int count, char **words) {
  const char *mode = count > 2 ? words[2] : "";
  rounds = atoi(words[1]);
  for (unsigned line = 0; line < LINES; line++) lines[line].next = (line * 5413 + 1) % LINES;
  pthread_t thread;
  if (!strcmp(mode, "threads")) pthread_create(&thread, 0, work, 0);
  if (!strcmp(mode, "fork") && fork()) wait(0);
  work(0);
  if (!strcmp(mode, "threads")) pthread_join(thread, 0);
  signal(SIGSEGV, recover);
  for (int round = 0; round < 10 * rounds && !strcmp(mode, "faults"); round++) fault(0);
#ifdef __x86_64__
  for (int round = 0; round < rounds && !strcmp(mode, "fill"); round++) fill();
#endif
}
