// Instructions whose number of accesses depends on their operands, each in a function that does nothing else.
#define FUNCTION(name, code) \
  __attribute__((naked, noipa)) void name(void *to, void *from, long mask, long count) { __asm__(code "; ret"); }

FUNCTION(copy_up, "rep movsb")
FUNCTION(fill_down, "std; rep stosq; cld")
FUNCTION(compare, "repe cmpsb")
FUNCTION(gather, "vpcmpeqd %xmm1, %xmm1, %xmm1; vpxor %xmm2, %xmm2, %xmm2; vpgatherdd %ymm1, (%rsi, %ymm2), %ymm0")
FUNCTION(scatter, "kmovw %edx, %k1; vpxor %xmm2, %xmm2, %xmm2; vpscatterdd %zmm0, (%rdi, %zmm2){%k1}")

static _Alignas(64) char one[1024], other[1024];

int main(void) {
  copy_up(one + 1, other, 0, 640);
  fill_down(one + 632, 0, 0, 80);
  one[700] = 1;
  compare(one + 640, other, 0, 300);
  if (__builtin_cpu_supports("avx2")) gather(0, other, 0, 0);
  if (__builtin_cpu_supports("avx512f")) scatter(one, 0, 0x8421, 0);
}
