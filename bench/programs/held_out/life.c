// Conway's Life on a torus, where a glider comes home after four generations per row.
#include <string.h>

#include "bench.h"

enum { SIDE = 10 };

static uint8_t grids[2][SIDE][SIDE];

static NOINLINE void generation(uint8_t next[SIDE][SIDE], uint8_t cells[SIDE][SIDE]) {
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) {
            int around = 0;
            for (int r = row - 1; r <= row + 1; r++) {
                const uint8_t *line = cells[r < 0 ? SIDE - 1 : r == SIDE ? 0 : r];
                for (int c = column - 1; c <= column + 1; c++) around += line[c < 0 ? SIDE - 1 : c == SIDE ? 0 : c];
            }
            next[row][column] = around == 3 || (around == 4 && cells[row][column]);
        }
    }
}

int main(void) {
    static const uint8_t glider[SIDE][SIDE] = {{0, 1, 0}, {0, 0, 1}, {1, 1, 1}};
    memcpy(grids[0], glider, sizeof glider);
    for (int age = 1; age <= 4 * SIDE; age++) {
        generation(grids[age % 2], grids[(age - 1) % 2]);
        CHECK((memcmp(grids[age % 2], glider, sizeof glider) == 0) == (age == 4 * SIDE));
    }
    return 0;
}
