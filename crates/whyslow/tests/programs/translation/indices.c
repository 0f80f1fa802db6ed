// Gathers through an array of indices, with instructions in between that only seem to move along that array.
#include <stdio.h>

enum { COUNT = 4096, STRIDE = 16 };
static long table[COUNT * STRIDE], total;
static int indices[COUNT];

#define GATHER(code) \
  for (long at = 0; at < COUNT; at++) \
    __asm__ volatile(code "; add (%%rdx,%%rax,8), %0" \
                     : "+b"(sum) \
                     : "D"(indices + at), "S"(&total), "d"(table) \
                     : "rax", "rcx", "memory")

int main(void) {
  long sum = 0;
  for (int at = 0; at < COUNT; at++) table[indices[at] = at * STRIDE] = at;
  GATHER("mov (%%rdi), %%eax; addq $0x10000000, (%%rsi)");
  GATHER("mov (%%rdi), %%eax; subq $0x10000000, (%%rsi)");
  GATHER("push %%rdi; push $0x10000000; xor %%ecx, %%ecx; mov (%%rdi), %%eax; mov %%rax, 8(%%rsp); "
         "mov 8(%%rsp,%%rcx,8), %%rax; pop %%rcx; add $8, %%rsp");
  printf("%ld %ld\n", sum, total);
}
