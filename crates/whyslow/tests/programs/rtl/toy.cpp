// Plays standard input, a line for each cycle, and reads the stream slowly. With an argument it ignores `stall`.
#include <cstdio>
#include <random>

#include "Vtop.h"

extern "C" void* whyslow_all_open(const char* scope);
extern "C" void whyslow_all_take(void* host, const uint32_t* packet);

int main(int argc, char**) {
    Vtop top;
    top.eval();
    void* host = whyslow_all_open("stream");
    std::minstd_rand random;
    unsigned stalls = 0;
    for (int draining = 100; draining > 0;) {
        // The clock is held three cycles late, which the stream's slack must cover.
        stalls = stalls << 1 | top.stall;
        top.advance = argc > 1 || !(stalls & 8);
        if (top.advance && std::scanf("%hhu %hhu %lu %lu %hhu %hhu %hu", &top.rst_n, &top.valid, &top.first,
                                      &top.second, &top.miss, &top.bytes, &top.level) != 7) {
            top.advance = false;
            draining--;
        }
        top.ready = random() % 3 == 0;
        top.clock = top.core_clock = 0;
        top.eval();
        if (top.has_packet && top.ready) whyslow_all_take(host, top.packet.data());
        top.clock = 1;
        top.core_clock = top.advance;
        top.eval();
    }
    top.final();
}
