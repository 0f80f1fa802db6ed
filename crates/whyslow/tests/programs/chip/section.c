// Two copies count in neighbouring elements of a variable that lies in the shared memory.
#include <stdio.h>

#define LAPS 5000

struct cell {
    short tag;
    int hits;
};
volatile struct {
    int done[2];
    struct cell grid[2][2];
} shared __attribute__((section(".sram"))) = {.grid[1][1].hits = 7};

int main(void) {
    unsigned long hart;
    __asm__("csrr %0, mhartid" : "=r"(hart));
    for (int lap = 0; lap < LAPS; lap++) shared.grid[1][hart].hits++;
    shared.done[hart] = 1;
    if (hart > 0) return 0;
    while (!shared.done[1]) {}
    printf("%d and %d\n", shared.grid[1][0].hits, shared.grid[1][1].hits);
}
