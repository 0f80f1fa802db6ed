// Generates counted loops and names them in a perf map, as a JIT compiler does.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void run(void *code, long turns) { ((void (*)(long))code)(turns); }

int main(void) {
  char path[64], *code = mmap((void *)0x30000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  // `1: dec %edi; jnz 1b; ret`
  for (int offset = 0; offset < 48; offset += 16) memcpy(code + offset, "\xff\xcf\x75\xfc\xc3", 5);
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  setlinebuf(map);

  fprintf(map, "%lx 5 JS:*first one\n", (long)code);
  run(code, 100);
  run(code + 16, 200);
  fprintf(map, "%p 0x5 named late\n", code + 16);
  run(code + 16, 300);
  fprintf(map, "%p 5 replacement\n", code);
  run(code, 400);
  run(code + 32, 500);
  return unlink(path);
}
