/* One chain of divisions, in an inlined function. */
static inline long shrink(long value, long divisor) {
    return (value + 0x123456789abcdef) / divisor;
}

int main(int count, char **arguments) {
    long value = (long)arguments;
    for (int i = 0; i < 20000; i++) value = shrink(value, count + 2);
    return value == 1;
}
