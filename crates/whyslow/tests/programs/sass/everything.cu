// Runs at every moment of every instruction, reads all that a site offers, lets its threads part, and writes each register
// back as it was. It changes no result.
#include <whyslow.cuh>

using namespace whyslow;

WHYSLOW_COUNT_INSTRUCTIONS;
WHYSLOW_COUNTER(entries, "Threads that began");
WHYSLOW_COUNTER(exits, "Threads that ended");
WHYSLOW_COUNTER(reached, "Instructions reached by threads, one by one");
WHYSLOW_COUNTER(digest, "A sum that keeps the handlers from being dropped");
WHYSLOW_SETTING(zero, 0);

__device__ uint32_t turns[4] = {1, 2, 3, 4};

WHYSLOW_HANDLER(enter, "entry") { entries.add(); }
WHYSLOW_HANDLER(leave, "exit") { exits.add(); }

WHYSLOW_HANDLER(part, "before") {
    reached.add(site.active(), site.active().size);
    // A table that is indexed at run time lives on the stack.
    volatile uint8_t table[8];
    for (uint32_t turn = 0; turn < turns[lane() % 4]; turn++) table[turn] = site.id() + site.direction() + site.executes();
    if (table[zero()] == 255 && lane() == 9) digest.add(site.line());
}

WHYSLOW_HANDLER(follow, "after memory") {
    if (site.executes()) digest.add(site.executing(), site.address() % 7 + uint32_t(site.space()));
}

WHYSLOW_HANDLER(watch, "operand") { digest.add(site.active(), site.value32() & 1); }
WHYSLOW_HANDLER(keep_operand, "operand") { site.set_value(site.value() ^ zero()); }
WHYSLOW_HANDLER(keep_result, "result") { site.set_value(site.value() ^ zero()); }
