// Where warps split, and how full they are.
#include <whyslow.cuh>

using namespace whyslow;

WHYSLOW_COUNT_INSTRUCTIONS;
WHYSLOW_COUNTER(branches, "Conditional branches executed by warps");
WHYSLOW_COUNTER(divergent_branches, "Branches at which a warp's threads went different ways");
WHYSLOW_COUNTER(branch_threads, "Threads active at branches");
WHYSLOW_COUNTER(taken_threads, "Threads that took branches");
WHYSLOW_MATRIX(directions, "Branches by active threads and those that took them", branches, branch_threads, 32,
               taken_threads, 32);

WHYSLOW_HANDLER(count_branch, "before branch") {
    Warp warp = site.active();
    uint32_t taken = __popc(warp.ballot(site.taken()));
    directions.add(warp, warp.size, taken);
    bool splits = site.is(Class::indirect) ? warp.distinct(site.direction()) > 1 : taken != 0 && taken != warp.size;
    if (splits) divergent_branches.add(warp);
}
