// Changes code that has run, in every way that programs do, and prints what it computes afterwards.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef VERSION
int version(void) { return VERSION; }
#else

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, RWX = RW | RX };

// A call to the next page, where `mov $value, %eax; ret` is.
static void write_code(char *code, int value) {
  memcpy(code, "\xe8\xfb\x0f\x00\x00\xc3", 6);
  memcpy(code + PAGE, "\xb8....\xc3", 6);
  memcpy(code + PAGE + 1, &value, 4);
}

// Often enough that every link is made.
static void run(const char *how, void *code) {
  int sum = 0;
  for (int round = 0; round < 100; round++) sum += ((int (*)(void))code)();
  printf("%s %d\n", how, sum);
}

static char *map(void *place, int protection, int file) {
  int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (place ? MAP_FIXED : 0);
  return mmap(place, 2 * PAGE, protection, flags, file, 0);
}

int main(void) {
  int file = memfd_create("code", 0), ends[2];
  if (ftruncate(file, 2 * PAGE) || pipe(ends)) return 1;
  char *open = map(0, RWX, -1), *toggled = map(0, RW, -1), *replaced = map(0, RW, -1);
  char *to_write = map(0, RW, file), *to_run = map(0, RX, file), *opened_later = map(0, RW, -1);
  write_code(opened_later, 0);
  mprotect(opened_later, 2 * PAGE, RX);
  run("before it is writable", opened_later);
  mprotect(opened_later + PAGE, PAGE, RWX);

  for (int value = 1; value < 20; value += 2) {
    write_code(open, value);
    run("writable", open);
    int next = value + 1;
    if (write(ends[1], &next, 4) != 4 || read(ends[0], open + PAGE + 1, 4) != 4) return 1;
    run("written by the kernel", open);
    opened_later[PAGE + 1] = value;
    run("made writable", opened_later);

    mprotect(toggled, 2 * PAGE, RW);
    write_code(toggled, value);
    mprotect(toggled, 2 * PAGE, RX);
    run("toggled", toggled);

    write_code(map(replaced, RW, -1), value);
    mprotect(replaced, 2 * PAGE, RX);
    run("mapped over", replaced);

    write_code(to_write, value);
    run("mapped twice", to_run);
    if (pwrite(file, &next, 4, PAGE + 1) != 4) return 1;
    run("written to its file", to_run);

    void *library = dlopen(value & 2 ? "./one.so" : "./two.so", RTLD_NOW);
    run("loaded again", dlsym(library, "version"));
    dlclose(library);
  }

  // One call reaches a thousand places, and then a thousand versions of one.
  long sum = 0;
  for (int round = 0; round < 3000; round++) {
    char *code = open + (round < 2000 ? round % 1000 * 8 : 0);
    memcpy(code, "\xb8....\xc3", 6);
    memcpy(code + 1, &round, 4);
    sum += ((int (*)(void))code)();
  }
  printf("many versions %ld\n", sum);

  // `incb 1(%rip)` changes the constant of the `mov` right behind it.
  memcpy(open, "\xfe\x05\x01\x00\x00\x00\xb8\x00\x00\x00\x00\xc3", 12);
  run("changes the next instruction", open);
  // A loop whose `incb` changes the constant of the `add` before it.
  memcpy(open, "\x31\xc0\xb9\x09\x00\x00\x00\x83\xc0\x00\xfe\x05\xf9\xff\xff\xff\xe2\xf5\xc3", 19);
  run("changes its own loop", open);
  // The callee changes the constant that its caller returns to.
  memcpy(open, "\xe8\x06\x00\x00\x00\xb8\x00\x00\x00\x00\xc3\xfe\x05\xf5\xff\xff\xff\xc3", 18);
  run("changes its caller", open);
}
#endif
