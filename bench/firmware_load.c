// Calls `step` CALLS times. It runs about LAPS laps of two instructions, and with VARIED a different number each time.
__attribute__((noipa)) void step(unsigned laps) {
    while (--laps) __asm__ volatile("");
}

int main(void) {
    for (unsigned call = 0; call < CALLS; call++) step(LAPS + VARIED * (call % 9973));
    return 0;
}
