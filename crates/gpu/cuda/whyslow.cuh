// The interface between handlers and whyslow. docs/gpu-handlers.md is its manual.
//
//     #include <whyslow.cuh>
//
//     WHYSLOW_COUNTER(zero_stores, "Threads that stored through a null pointer");
//
//     WHYSLOW_HANDLER(check, "before store") {
//         if (site.executes() && site.address() == 0) zero_stores.add(1);
//     }
//
// Nothing public here says at which level the program is instrumented. Each `%whyslow_` name is a blank that whyslow fills
// in at every site, so a handler pays only for what it reads, and code that depends on a site's constants folds away.
#pragma once

#include <cstdint>
#include <cstdio>

#define WHYSLOW_INLINE __device__ __forceinline__

#define WHYSLOW_BLANK_32(name) ({ uint32_t filled; asm("mov.b32 %0, %%whyslow_" name ";" : "=r"(filled)); filled; })
#define WHYSLOW_BLANK_64(name) ({ uint64_t filled; asm("mov.b64 %0, %%whyslow_" name ";" : "=l"(filled)); filled; })

namespace whyslow {

// What an instruction does. Most belong to several classes.
enum class Class : uint32_t {
    memory = 1 << 0,  // A load, store or atomic with one address for each thread.
    load = 1 << 1,
    store = 1 << 2,
    atomic = 1 << 3,
    control = 1 << 4,  // Any jump, call, return or exit.
    branch = 1 << 5,   // A control transfer other than a call, on which threads can part.
    indirect = 1 << 6,
    call = 1 << 7,
    barrier = 1 << 8,
    warp = 1 << 9,  // A vote, shuffle, match or reduction.
    floating = 1 << 10,
    tensor = 1 << 11,
    texture = 1 << 12,  // Surfaces too.
    copy = 1 << 13,     // Asynchronous and bulk copies.
    reads = 1 << 14,    // It reads registers.
    writes = 1 << 15,   // It writes registers.
};

enum class Space : uint32_t { none, global, shared, local, constant };

// For comparing with Site::opcode().
__host__ __device__ constexpr uint32_t opcode(const char *name, uint32_t hash = 2166136261u) {
    return *name ? opcode(name + 1, (hash ^ uint8_t(*name)) * 16777619u) : hash;
}

// This thread's place in its warp.
WHYSLOW_INLINE uint32_t lane() { return WHYSLOW_BLANK_32("lane"); }

// A bit for each lane below this one.
WHYSLOW_INLINE uint32_t lower_lanes() { return WHYSLOW_BLANK_32("lower_lanes"); }

// Some threads of one warp. All of them, and no others, must call a method that takes an argument.
struct Warp {
    uint32_t mask;  // For CUDA's own __ballot_sync, __shfl_sync and the like.
    uint32_t size;
    uint32_t first_lane;
    uint32_t is_first;  // Whether this thread is the lowest of them. A bool would cost conversions at every site.

    static WHYSLOW_INLINE Warp of(uint32_t mask) {
        uint32_t first = __ffs(mask) - 1;
        return {mask, uint32_t(__popc(mask)), first, lane() == first};
    }

    // Those for which `condition` holds.
    WHYSLOW_INLINE Warp where(bool condition) const { return of(ballot(condition)); }

    WHYSLOW_INLINE uint32_t ballot(bool condition) const { return __ballot_sync(mask, condition); }

    // The first thread's value.
    template <typename T> WHYSLOW_INLINE T first(T value) const { return __shfl_sync(mask, value, first_lane); }

    // Whether this thread is the lowest with its value.
    template <typename T> WHYSLOW_INLINE bool is_first_with(T value) const {
        return (__match_any_sync(mask, value) & lower_lanes()) == 0;
    }

    // How many different values they hold.
    template <typename T> WHYSLOW_INLINE uint32_t distinct(T value) const { return __popc(ballot(is_first_with(value))); }

    WHYSLOW_INLINE uint32_t max(uint32_t value) const {
        if (!has_reductions()) return fold(value, [](uint32_t a, uint32_t b) { return a > b ? a : b; });
        asm volatile("redux.sync.max.u32 %0, %0, %1;" : "+r"(value) : "r"(mask));
        return value;
    }

    WHYSLOW_INLINE uint32_t min(uint32_t value) const {
        if (!has_reductions()) return fold(value, [](uint32_t a, uint32_t b) { return a < b ? a : b; });
        asm volatile("redux.sync.min.u32 %0, %0, %1;" : "+r"(value) : "r"(mask));
        return value;
    }

    WHYSLOW_INLINE uint32_t sum(uint32_t value) const {
        if (!has_reductions()) return fold(value, [](uint32_t a, uint32_t b) { return a + b; });
        asm volatile("redux.sync.add.u32 %0, %0, %1;" : "+r"(value) : "r"(mask));
        return value;
    }

private:
    static WHYSLOW_INLINE bool has_reductions() { return WHYSLOW_BLANK_32("architecture") >= 80; }

    template <typename Combine> WHYSLOW_INLINE uint32_t fold(uint32_t value, Combine combine) const {
        uint32_t result = first(value);
#pragma unroll 1
        for (uint32_t rest = mask & (mask - 1); rest; rest &= rest - 1)
            result = combine(result, __shfl_sync(mask, value, __ffs(rest) - 1));
        return result;
    }
};

// The place where a handler runs, as this thread sees it.
struct Site {
    // Constants of the instruction.
    WHYSLOW_INLINE uint32_t id() const { return WHYSLOW_BLANK_32("id"); }      // Unique in its module.
    WHYSLOW_INLINE uint32_t line() const { return WHYSLOW_BLANK_32("line"); }  // 0 without -lineinfo.
    WHYSLOW_INLINE uint32_t opcode() const { return WHYSLOW_BLANK_32("opcode"); }
    WHYSLOW_INLINE bool is(Class which) const { return WHYSLOW_BLANK_32("classes") & uint32_t(which); }
    WHYSLOW_INLINE bool is_guarded() const { return WHYSLOW_BLANK_32("is_guarded"); }

    // Whether the instruction's guard lets this thread execute it.
    WHYSLOW_INLINE bool executes() const { return WHYSLOW_BLANK_32("executes"); }

    // The threads that arrived here together. All of them run the handler.
    WHYSLOW_INLINE Warp active() const {
        uint32_t size = WHYSLOW_BLANK_32("active_size");
        __builtin_assume(size <= 32);
        return {WHYSLOW_BLANK_32("active"), size, WHYSLOW_BLANK_32("active_first"), WHYSLOW_BLANK_32("is_first")};
    }

    // Those of them that the guard lets through.
    WHYSLOW_INLINE Warp executing() const { return is_guarded() ? Warp::of(WHYSLOW_BLANK_32("executing")) : active(); }

    // Class::memory. A generic address is one whose space is known only at run time, and may differ between threads.
    WHYSLOW_INLINE uint32_t width() const { return WHYSLOW_BLANK_32("width"); }  // In bytes.
    WHYSLOW_INLINE bool is_generic() const { return WHYSLOW_BLANK_32("is_generic"); }
    WHYSLOW_INLINE Space space() const { return Space(WHYSLOW_BLANK_32("space")); }
    WHYSLOW_INLINE uint64_t address() const { return WHYSLOW_BLANK_64("address"); }  // Within space().
    WHYSLOW_INLINE uint32_t shared_address() const { return WHYSLOW_BLANK_32("shared_address"); }  // The same, cheaper.

    // Class::control. 0 falls through; each target has its own number above 0.
    WHYSLOW_INLINE uint32_t direction() const { return WHYSLOW_BLANK_32("direction"); }
    WHYSLOW_INLINE bool taken() const { return executes(); }

    // In an "operand" or "result" handler, which runs once for each register.
    WHYSLOW_INLINE uint32_t bits() const { return WHYSLOW_BLANK_32("bits"); }          // 1 for a predicate.
    WHYSLOW_INLINE uint32_t position() const { return WHYSLOW_BLANK_32("position"); }  // Among the operands or results.

    // The register's low 32 bits.
    WHYSLOW_INLINE uint32_t value32() const {
        uint32_t value;
        asm volatile("mov.b32 %0, %%whyslow_value32;" : "=r"(value));
        return value;
    }

    WHYSLOW_INLINE uint64_t value() const {
        uint64_t value;
        asm volatile("mov.b64 %0, %%whyslow_value;" : "=l"(value));
        return value;
    }

    // Overwrites the register with the low bits() of `value`.
    WHYSLOW_INLINE void set_value(uint64_t value) const { asm volatile("mov.b64 %%whyslow_value, %0;" ::"l"(value)); }

    // The launch, counted from 0 over all kernels of the process.
    WHYSLOW_INLINE uint64_t launch() const { return WHYSLOW_BLANK_64("launch"); }

    // This thread's number in the grid: x runs fastest, and threads faster than blocks.
    WHYSLOW_INLINE uint64_t thread() const { return WHYSLOW_BLANK_64("thread"); }

    // This thread's own word, shared by all sites. It is 0 when a launch begins.
    WHYSLOW_INLINE uint64_t &thread_word() const {
        auto *word = reinterpret_cast<uint64_t *>(__cvta_global_to_generic(WHYSLOW_BLANK_64("thread_word")));
        return *word;
    }
};

namespace detail {

// The address of byte `offset` in this site's storage for `Name`, in a form that ends up as one addressing mode.
template <typename Name> WHYSLOW_INLINE uint64_t cell(uint64_t offset) {
    uint64_t address;
    asm("add.u64 %0, %1, %2;" : "=l"(address) : "l"(WHYSLOW_BLANK_64("counters") + offset), "l"(Name::slot()));
    return address;
}

WHYSLOW_INLINE void add_if(bool condition, uint64_t address, uint64_t amount) {
    asm volatile("{ .reg .pred go; setp.ne.u32 go, %0, 0; @go red.global.add.u64 [%1], %2; }" ::"r"(uint32_t(condition)),
                 "l"(address), "l"(amount));
}

WHYSLOW_INLINE uint32_t at_most(uint32_t value, uint32_t limit) { return value < limit ? value : limit; }

}  // namespace detail

template <typename Name> struct Counter {
    // Each thread that calls this adds its amount.
    static WHYSLOW_INLINE void add(uint64_t amount = 1) { detail::add_if(true, detail::cell<Name>(0), amount); }

    // One thread of `warp` adds its amount. That is up to 32 times cheaper.
    static WHYSLOW_INLINE void add(const Warp &warp, uint64_t amount = 1) {
        detail::add_if(warp.is_first, detail::cell<Name>(0), amount);
    }

    // The same under a condition, without the branch and the meeting after it that an `if` costs.
    static WHYSLOW_INLINE void add_if(bool condition, const Warp &warp, uint64_t amount = 1) {
        detail::add_if(condition & bool(warp.is_first), detail::cell<Name>(0), amount);
    }
};

template <typename Name, uint32_t LastRow, uint32_t LastColumn> struct Distribution {
    // Counts one event for each thread that calls this. A number past the last counts as the last.
    static WHYSLOW_INLINE void add(uint32_t row, uint32_t column = 0) { detail::add_if(true, bin(row, column), 1); }

    // Counts one event for `warp`.
    static WHYSLOW_INLINE void add(const Warp &warp, uint32_t row, uint32_t column = 0) {
        detail::add_if(warp.is_first, bin(row, column), 1);
    }

private:
    static WHYSLOW_INLINE uint64_t bin(uint32_t row, uint32_t column) {
        uint32_t index = detail::at_most(row, LastRow) * (LastColumn + 1) + detail::at_most(column, LastColumn);
        uint64_t address;
        asm("{ .reg .b64 at; mad.wide.u32 at, %1, 8, %2; add.u64 %0, at, %3; }"
            : "=l"(address)
            : "r"(index), "l"(WHYSLOW_BLANK_64("counters")), "l"(Name::slot()));
        return address;
    }
};

template <typename Name> struct Values {
    // Notes the low `bits` of each value of `warp`, all of whose threads must call this.
    static WHYSLOW_INLINE void observe(const Warp &warp, uint32_t value, uint32_t bits = 32) {
        half<0>(warp, value, bits < 32 ? (1u << bits) - 1 : ~0u);
    }

    static WHYSLOW_INLINE void observe(const Warp &warp, uint64_t value) {
        half<0>(warp, uint32_t(value), ~0u);
        half<16>(warp, uint32_t(value >> 32), ~0u);
    }

private:
    // Values soon stop bringing news, so the usual cost is one cached load and no atomic.
    template <int Offset> static WHYSLOW_INLINE void half(const Warp &warp, uint32_t value, uint32_t all) {
        uint32_t ones, zeros, varying, unused;
        uint64_t at = detail::cell<Name>(0);
        asm volatile("ld.global.ca.v4.u32 {%0, %1, %2, %3}, [%4+%5];"
                     : "=r"(ones), "=r"(zeros), "=r"(varying), "=r"(unused)
                     : "l"(at), "n"(Offset));
        uint32_t differs = value ^ warp.first(value);
        if (((value & ~ones) | (~value & ~zeros) | (differs & ~varying)) & all) {
            merge<Offset>(at, value & all);
            merge<Offset + 4>(at, ~value & all);
            merge<Offset + 8>(at, differs & all);
        }
    }

    template <int Offset> static WHYSLOW_INLINE void merge(uint64_t at, uint32_t bits) {
        asm volatile("red.global.or.b32 [%0+%1], %2;" ::"l"(at), "n"(Offset), "r"(bits));
    }
};

}  // namespace whyslow

// Each declaration leaves a line of text in the compiled file for whyslow to read.
#define WHYSLOW_TEXT(number) #number
#define WHYSLOW_DECLARE(name, kind, fields) \
    extern "C" { __device__ char whyslow_declared_##name[] = WHYSLOW_TEXT_OF(__COUNTER__) "\t" kind "\t" fields; }
#define WHYSLOW_TEXT_OF(number) WHYSLOW_TEXT(number)
#define WHYSLOW_STORAGE(name, ...)                                                          \
    struct whyslow_name_##name {                                                            \
        static WHYSLOW_INLINE uint64_t slot() { return WHYSLOW_BLANK_64("slot_" #name); }   \
    };                                                                                      \
    [[maybe_unused]] static __device__ constexpr __VA_ARGS__ name {}

// A number for each site, which becomes the profile's metric `name`.
#define WHYSLOW_COUNTER(name, description) \
    WHYSLOW_DECLARE(name, "counter", description) WHYSLOW_STORAGE(name, whyslow::Counter<whyslow_name_##name>)

// Events by a number from 0 to `last`. The counter `events` receives how many there were, and `sum` their numbers' sum:
// two metrics and a distribution for the price of one atomic.
#define WHYSLOW_HISTOGRAM(name, description, events, sum, last)                                     \
    WHYSLOW_DECLARE(name, "distribution", #events "\t" #sum "\t" WHYSLOW_TEXT(last) "\t\t0\t" description) \
    WHYSLOW_STORAGE(name, whyslow::Distribution<whyslow_name_##name, last, 0>)

// Likewise, by two numbers.
#define WHYSLOW_MATRIX(name, description, events, rows, last_row, columns, last_column)                   \
    WHYSLOW_DECLARE(name, "distribution",                                                                 \
                    #events "\t" #rows "\t" WHYSLOW_TEXT(last_row) "\t" #columns "\t" WHYSLOW_TEXT(last_column) "\t" description) \
    WHYSLOW_STORAGE(name, whyslow::Distribution<whyslow_name_##name, last_row, last_column>)

// Which bits of some value ever change, and whether the threads of a warp ever disagree. The counter `executions` weighs
// each site in the metrics `name`, `name_uniform`, `name_bits` and `name_constant_bits`.
#define WHYSLOW_VALUES(name, description, executions) \
    WHYSLOW_DECLARE(name, "values", #executions "\t" description) WHYSLOW_STORAGE(name, whyslow::Values<whyslow_name_##name>)

// A number that `--set name=N` can change without compiling again. Read it as name().
#define WHYSLOW_SETTING(name, usual)                                                \
    WHYSLOW_DECLARE(name, "setting", WHYSLOW_TEXT(usual))                           \
    WHYSLOW_INLINE uint64_t name() { return WHYSLOW_BLANK_64("setting_" #name); }   \
    static_assert(true, "")

// Begins a handler, whose body sees `site`. `where` is a moment, then any filters:
//
//     before, after     each instruction; nothing runs after a jump, return or exit
//     operand, result   each register that an instruction is about to read, or has written
//     block             the first instruction of each basic block
//     blockwide         the same, but its counts go to every instruction of the block
//     entry, exit       the start and the end of a thread
//
//     load,store   opcode=fma,ld.global   space=global,shared   line=bfs.cu:10-20   register=data|predicate   guarded=yes|no
#define WHYSLOW_HANDLER(name, where)                                                          \
    WHYSLOW_DECLARE(name, "handler", where)                                                   \
    static WHYSLOW_INLINE void whyslow_body_##name(const whyslow::Site site);                 \
    extern "C" __global__ void whyslow_handler_##name() { whyslow_body_##name({}); }          \
    static WHYSLOW_INLINE void whyslow_body_##name([[maybe_unused]] const whyslow::Site site)

// Counts `warp_instructions` and `thread_instructions` for every instruction, with one atomic for each basic block.
#define WHYSLOW_COUNT_INSTRUCTIONS                                                                                 \
    WHYSLOW_COUNTER(warp_instructions, "Instructions executed by warps");                                          \
    WHYSLOW_COUNTER(thread_instructions, "Instructions reached by threads, whatever their guards");                \
    WHYSLOW_HISTOGRAM(active_threads, "Instructions by active threads", warp_instructions, thread_instructions, 32); \
    WHYSLOW_HANDLER(count_instructions, "blockwide") { active_threads.add(site.active(), site.active().size); }    \
    static_assert(true, "")
