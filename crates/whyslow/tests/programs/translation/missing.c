// XOP died with AMD's Bulldozer.
int main(void) { __asm__ volatile("vprotb $1, %xmm0, %xmm1"); }
