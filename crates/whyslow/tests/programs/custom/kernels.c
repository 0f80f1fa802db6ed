// Three loops with a pattern each: a multiply-accumulate, the step of a CRC, and a shift-register generator.
#define FUNCTION __attribute__((noipa))

enum { LENGTH = 512 };
static int left[LENGTH], right[LENGTH];

FUNCTION int dot(const int *a, const int *b, int length) {
    int sum = 0;
    for (int at = 0; at < length; at++) sum += a[at] * b[at];
    return sum;
}

FUNCTION unsigned crc(const int *words, int length, unsigned polynomial) {
    unsigned state = 0;
    for (int at = 0; at < length; at++) {
        state ^= words[at];
        for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (polynomial & -(state & 1));
    }
    return state;
}

FUNCTION unsigned fill(int *words, int length, unsigned state) {
    for (int at = 0; at < length; at++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        words[at] = state;
    }
    return state;
}

int main(void) {
    unsigned state = 1;
    for (int round = 0; round < 20; round++) {
        state = fill(right, LENGTH, fill(left, LENGTH, state | 1));
        state += dot(left, right, LENGTH) + crc(left, LENGTH / 4, 0xedb88320);
    }
    return state == 0;
}
