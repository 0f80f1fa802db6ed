/* A cache-hostile loop: summing an image column by column, a cache line for each pixel. The fix swaps the loops. */
#include "example.h"

enum { HEIGHT = 768, WIDTH = 1024, ROUNDS = 32 };
static uint32_t image[HEIGHT][WIDTH];

AS_WRITTEN static uint64_t sum_by_columns(void) {
    uint64_t sum = 0;
    for (size_t x = 0; x < WIDTH; x++)
        for (size_t y = 0; y < HEIGHT; y++)
            sum += image[y][x];
    return sum;
}

AS_WRITTEN static uint64_t sum_by_rows(void) {
    uint64_t sum = 0;
    for (size_t y = 0; y < HEIGHT; y++)
        for (size_t x = 0; x < WIDTH; x++)
            sum += image[y][x];
    return sum;
}

int main(int argc, char **argv) {
    bool fixed = asked_for("fixed", argc, argv);
    for (size_t y = 0; y < HEIGHT; y++)
        for (size_t x = 0; x < WIDTH; x++) image[y][x] = x ^ y;
    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) total += fixed ? sum_by_rows() : sum_by_columns();
    printf("%llu\n", (unsigned long long)total);
}
