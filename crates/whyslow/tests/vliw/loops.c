// Loops with known fates. Tests find lines by their comments.
#define APART __attribute__((noipa))

APART int twice(int value) { return 2 * value; }

APART int kernel(const int *a, const int *b, int *out, int count) {
    int sum = 0, hash = 0;
    for (int at = 0; at < count; at++) sum += a[at] * b[at];          // product
    for (int at = 0; at < count; at++) hash = (hash ^ a[at]) * sum >> 3; // chain
    for (int at = 0; at < count; at++) out[at] = twice(a[at]);        // call
    return hash;
}

int a[1000], b[1000], out[1000];

int main(void) { return kernel(a, b, out, 1000); }
