/* Mispredicted calls: a method called on objects of four kinds in random order. The fix groups them by kind, once. */
#include "example.h"

enum { COUNT = 1 << 16, KINDS = 4, ROUNDS = 64 };

struct shape {
    uint16_t kind, width, height;
};
static struct shape shapes[COUNT], grouped[COUNT];

static uint32_t rectangle(const struct shape *s) { return s->width * s->height; }
static uint32_t triangle(const struct shape *s) { return s->width * s->height / 2; }
static uint32_t ellipse(const struct shape *s) { return s->width * s->height * 201 / 256; }
static uint32_t frame(const struct shape *s) { return 2 * (s->width + s->height); }
static uint32_t (*const area[KINDS])(const struct shape *) = {rectangle, triangle, ellipse, frame};

AS_WRITTEN static uint64_t total_area(const struct shape *all) {
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT; i++)
        total += area[all[i].kind](&all[i]);
    return total;
}

AS_WRITTEN static const struct shape *group_by_kind(void) {
    size_t next[KINDS + 1] = {0};
    for (size_t i = 0; i < COUNT; i++) next[shapes[i].kind + 1]++;
    for (size_t kind = 1; kind < KINDS; kind++) next[kind] += next[kind - 1];
    for (size_t i = 0; i < COUNT; i++) grouped[next[shapes[i].kind]++] = shapes[i];
    return grouped;
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < COUNT; i++) {
        shapes[i].kind = random_below(KINDS);
        shapes[i].width = random_below(1000);
        shapes[i].height = random_below(1000);
    }
    const struct shape *all = asked_for("fixed", argc, argv) ? group_by_kind() : shapes;
    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) total += total_area(all);
    printf("%llu\n", (unsigned long long)total);
}
