// Compresses made-up text with LZ77 and hash chains, then expands it again.
#include <string.h>

#include "bench.h"

enum { SIZE = 7000, BUCKETS = 1024, SHORTEST = 3, LONGEST = 127, TRIES = 8, MATCH = 0x80 };

static uint8_t text[SIZE + LONGEST], packed[SIZE], unpacked[SIZE];
static uint16_t newest[BUCKETS], older[SIZE];

static void write_text(void) {
    static const char *const words[] = {"the ",  "core ",  "waits ", "for ",   "a ",    "line ",
                                        "from ", "memory ", "while ", "every ", "stage ", "stalls. "};
    for (int size = 0; size < SIZE;) {
        for (const char *c = words[next_random() % COUNT(words)]; *c; c++) text[size++] = *c;
        if (next_random() % 4 == 0) text[size++] = 'A' + next_random() % 26;
    }
}

static void remember(int at) {
    unsigned bucket = (text[at] << 6 ^ text[at + 1] << 3 ^ text[at + 2]) % BUCKETS;
    older[at] = newest[bucket];
    newest[bucket] = at;
}

static NOINLINE int compress(void) {
    int size = 0;
    for (int at = 0; at < SIZE;) {
        remember(at);
        int best = 0, source = 0;
        for (int from = older[at], tries = 0; from != 0 && tries < TRIES; from = older[from], tries++) {
            int length = 0;
            while (length < LONGEST && at + length < SIZE && text[from + length] == text[at + length]) length++;
            if (length > best) best = length, source = from;
        }
        if (best < SHORTEST) {
            packed[size++] = text[at++];
            continue;
        }
        packed[size++] = MATCH | best;
        packed[size++] = source;
        packed[size++] = source >> 8;
        for (at++; --best > 0; at++) remember(at);
    }
    return size;
}

static NOINLINE void expand(int size) {
    uint8_t *out = unpacked;
    for (const uint8_t *in = packed; in < packed + size; in++) {
        if (*in & MATCH) {
            const uint8_t *from = unpacked + (in[1] | in[2] << 8);
            for (int length = *in & LONGEST; length > 0; length--) *out++ = *from++;
            in += 2;
        } else {
            *out++ = *in;
        }
    }
}

int main(void) {
    write_text();
    int size = compress();
    expand(size);
    CHECK(size < SIZE / 2 && memcmp(text, unpacked, SIZE) == 0);
    return 0;
}
