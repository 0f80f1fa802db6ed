/* Runs exactly two instructions a round, and a return. */
__attribute__((noinline, noclone)) static void spin(long rounds) {
#ifdef __x86_64__
    __asm__ volatile("1: dec %0; jnz 1b" : "+D"(rounds));
#else
    __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(rounds));
#endif
}
