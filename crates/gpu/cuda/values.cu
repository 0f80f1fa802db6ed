// Which bits of each result never change, and which results all threads of a warp agree on.
#include <whyslow.cuh>

using namespace whyslow;

WHYSLOW_COUNT_INSTRUCTIONS;
WHYSLOW_VALUES(results, "Registers written by warps", warp_instructions);

WHYSLOW_HANDLER(observe_result, "result register=data") {
    Warp warp = site.executing();
    if (!site.executes()) return;
    if (site.bits() == 64) results.observe(warp, site.value());
    else results.observe(warp, site.value32(), site.bits());
}
