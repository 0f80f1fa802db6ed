volatile long sink;

namespace {
void step(int rounds) {
    for (int i = 0; i < rounds; i++) sink = sink + i;
}
}  // namespace

int main(int count, char **) { step(1000 * count); }
