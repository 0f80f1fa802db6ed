// A handler for every moment, filter and datum. The tests know what each must count in subject.cu.
#include <whyslow.cuh>

using namespace whyslow;

#define COUNT(name, where, amount) \
    WHYSLOW_COUNTER(name, #name);  \
    WHYSLOW_HANDLER(count_##name, where) { name.add(amount); }

WHYSLOW_COUNT_INSTRUCTIONS;

COUNT(entries, "entry", 1)
COUNT(exits, "exit", 1)
COUNT(befores, "before", 1)
COUNT(afters, "after", 1)
COUNT(jumps, "before control", !site.is(Class::call))
COUNT(heads, "block", 1)
COUNT(calls, "before call", 1)
COUNT(returns, "after call", 1)
COUNT(by_line, "before line=subject.cu:6", 1)
COUNT(by_opcode, "before opcode=sad", site.opcode() == opcode("sad") ? site.line() : 0)
COUNT(let_through, "before opcode=max", site.is_guarded() && site.executes())
COUNT(directions, "before branch", site.direction())
COUNT(thread_numbers, "entry", site.thread())
COUNT(launch_numbers, "entry", site.launch())
COUNT(stored_bytes, "before store space=global", site.space() == Space::global ? site.width() : 0)
COUNT(store_offsets, "before store", site.address() % 256)
COUNT(old_offsets, "after load", site.address() % 256)
COUNT(old_guards, "after opcode=setp.gt", site.executes())
COUNT(operand_sum, "operand opcode=sad", site.value())
COUNT(result_sum, "result opcode=sad", site.value32())
COUNT(result_bits, "result opcode=neg,testp", site.bits())
COUNT(positions, "operand store", site.position())
COUNT(predicates, "result register=predicate", site.bits())
COUNT(visits, "before opcode=sad,max", ++site.thread_word())

WHYSLOW_COUNTER(shuffled, "The highest lane's number, by CUDA's own votes and shuffles");
WHYSLOW_COUNTER(reduced, "The sum of the lanes' numbers");
WHYSLOW_HANDLER(use_the_warp, "before opcode=sad") {
    Warp warp = site.active();
    uint32_t highest = 31 - __clz(__ballot_sync(warp.mask, true));
    shuffled.add(warp, __shfl_sync(warp.mask, lane(), highest));
    reduced.add(warp, warp.sum(lane()));
}

// Ordinary device code: a variable, an atomic, a function that is not inlined, and printf.
__device__ unsigned arrivals;
__device__ __noinline__ bool is_multiple(unsigned number, unsigned of) { return number % of == 0; }

WHYSLOW_SETTING(period, 10);
WHYSLOW_COUNTER(samples, "Every few arrivals");
WHYSLOW_HANDLER(sample, "before opcode=sad") {
    unsigned arrival = atomicAdd(&arrivals, 1);
    if (is_multiple(arrival, period())) samples.add();
    if (arrival == 119) printf("arrival %u\n", arrival);
}

WHYSLOW_COUNTER(sums_seen, "Results of the sum");
WHYSLOW_COUNTER(remainders, "Their remainders");
WHYSLOW_HISTOGRAM(by_remainder, "Sums by their remainder", sums_seen, remainders, 7);
WHYSLOW_HANDLER(spread, "result opcode=sad") { by_remainder.add(site.value32() % 3); }
