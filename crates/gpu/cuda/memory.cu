// How well global accesses coalesce, and how often shared ones collide in a bank.
#include <whyslow.cuh>

using namespace whyslow;

WHYSLOW_COUNT_INSTRUCTIONS;
WHYSLOW_COUNTER(global_requests, "Loads, stores and atomics by warps in global memory");
WHYSLOW_COUNTER(global_threads, "Threads active in global requests");
WHYSLOW_COUNTER(global_sectors, "Distinct 32-byte sectors, summed over global requests");
WHYSLOW_COUNTER(global_excess_sectors, "Sectors beyond the fewest that could hold each request's bytes");
WHYSLOW_MATRIX(coalescing, "Global requests by active threads and distinct sectors", global_requests, global_threads, 32,
               global_sectors, 32);
WHYSLOW_COUNTER(shared_requests, "Loads, stores and atomics by warps in shared memory");
WHYSLOW_COUNTER(shared_bank_conflicts, "Extra passes that shared requests needed");
WHYSLOW_COUNTER(other_requests, "Requests to local and constant memory");

constexpr uint32_t SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4;

WHYSLOW_INLINE void count_global(const Site site, const Warp warp) {
    // An access is aligned to its width, so it lies in one sector.
    uint32_t sectors = warp.distinct(site.address() / SECTOR_BYTES);
    coalescing.add(warp, warp.size, sectors);
    uint32_t fewest = (warp.size * site.width() + SECTOR_BYTES - 1) / SECTOR_BYTES;
    global_excess_sectors.add_if(sectors > fewest, warp, sectors - fewest);
}

// A pass serves one word of each bank. So 8-byte accesses go half a warp at a time, and 16-byte ones a quarter, and
// only threads of the same part can conflict.
template <uint32_t Bytes> WHYSLOW_INLINE uint32_t extra_passes(const Site site, const Warp warp) {
    constexpr uint32_t PARTS = Bytes / BANK_BYTES, LANES = 32 / PARTS;
    uint32_t part = lane() / LANES, item = site.shared_address() / Bytes;
    // Threads share a word that they all load or store. Atomics take turns.
    uint32_t served = site.is(Class::atomic) ? warp.mask : warp.ballot(warp.is_first_with(item * PARTS + part));
    uint32_t rivals = __popc(__match_any_sync(warp.mask, item % LANES * PARTS + part) & served) - 1;
    uint32_t extra = 0;
#pragma unroll
    for (uint32_t each = 0; each < PARTS; each++) extra += warp.max(part == each ? rivals : 0);
    return extra;
}

WHYSLOW_INLINE void count_conflicts(const Site site, const Warp warp) {
    if (!site.is(Class::atomic)) {
        uint32_t word = site.width() < BANK_BYTES ? site.shared_address() & ~(BANK_BYTES - 1) : site.shared_address();
        if (warp.max(word) - warp.min(word) < BANKS * BANK_BYTES) return;
    }
    uint32_t extra = site.width() <= 4   ? extra_passes<4>(site, warp)
                     : site.width() == 8 ? extra_passes<8>(site, warp)
                                         : extra_passes<16>(site, warp);
    if (extra > 0) shared_bank_conflicts.add(warp, extra);
}

WHYSLOW_HANDLER(count_access, "before memory") {
    Warp warp = site.executing();
    if (!site.executes()) return;
    Space space = site.space();
    if (site.is_generic()) warp = Warp::of(__match_any_sync(warp.mask, uint32_t(space)));
    if (space == Space::global) return count_global(site, warp);
    if (space == Space::shared) count_conflicts(site, warp);
    if (!site.is_generic() && !site.is_guarded()) return;
    if (space == Space::shared) shared_requests.add(warp);
    else other_requests.add(warp);
}

// The remaining accesses make one request whenever their basic block runs, so one atomic counts them all.
WHYSLOW_HANDLER(count_shared, "blockwide space=shared guarded=no") { shared_requests.add(site.active()); }
WHYSLOW_HANDLER(count_other, "blockwide space=local,constant guarded=no") { other_requests.add(site.active()); }
