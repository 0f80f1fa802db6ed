// Flips one bit in one result of one thread.
//
// Each thread numbers its own results, so a fault has the same name in every run, however the threads are scheduled.
// A first run, in which every thread counts, tells the campaign how many results there are to choose from.
#include <whyslow.cuh>

using namespace whyslow;

// The threads that count are those whose number, masked, equals the victim.
WHYSLOW_SETTING(victim, 0);
WHYSLOW_SETTING(victim_mask, 0);
WHYSLOW_SETTING(victim_result, 0xffffffffffffffff);
WHYSLOW_SETTING(bit, 0);  // Modulo the register's width.
WHYSLOW_SETTING(flip, 0);

WHYSLOW_COUNTER(thread_results, "Registers and predicates written by threads: the places where a fault can land");
WHYSLOW_COUNTER(strikes, "Faults that landed");
WHYSLOW_COUNTER(struck_value, "The value that the fault met");

WHYSLOW_HANDLER(strike, "result") {
    if ((site.thread() & victim_mask()) != victim() || !site.executes()) return;
    Warp together = Warp::of(__activemask());
    thread_results.add(together, together.size);
    if (site.thread_word()++ != victim_result()) return;
    strikes.add();
    struck_value.add(site.value());
    site.set_value(site.value() ^ (flip() << (bit() & (site.bits() - 1))));
}
