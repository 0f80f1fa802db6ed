int main(void) {
#ifdef REFUSED
  __asm__ volatile("xor %%esi, %%esi; lodsb %%fs:(%%rsi)" ::: "rax", "rsi");
#else
  // XOP died with AMD's Bulldozer.
  __asm__ volatile("vprotb $1, %xmm0, %xmm1");
#endif
}
