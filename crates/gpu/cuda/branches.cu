// Where warps split, and how full they are.
#include <whyslow.cuh>

using namespace whyslow;

WHYSLOW_COUNT_INSTRUCTIONS;
WHYSLOW_COUNTER(branches, "Conditional branches executed by warps");
WHYSLOW_COUNTER(divergent_branches, "Branches at which a warp's threads went different ways");
WHYSLOW_COUNTER(branch_threads, "Threads active at branches");
WHYSLOW_COUNTER(taken_threads, "Threads that took branches");
WHYSLOW_HISTOGRAM(branch_activity, "Branches by active threads", branches, branch_threads, 32);

WHYSLOW_HANDLER(count_branch, "before branch") {
    Warp warp = site.active();
    uint32_t taken = __popc(warp.ballot(site.taken()));
    branch_activity.add(warp, warp.size);
    if (taken == 0) return;
    taken_threads.add(warp, taken);
    bool splits = site.is(Class::indirect) ? warp.distinct(site.direction()) > 1 : taken != warp.size;
    if (splits) divergent_branches.add(warp);
}
