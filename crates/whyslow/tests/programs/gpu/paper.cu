// Kernels whose counts can be worked out on paper. Each runs as four full warps unless `main` says otherwise.
// A comment that begins with @ names its line for the tests.
#include <cstdint>
#include <cstdio>
#include <initializer_list>

#define KERNEL(name) extern "C" __global__ void name(volatile uint32_t *data)

__device__ __forceinline__ uint32_t lane() { return threadIdx.x % 32; }

// Branches.

KERNEL(quarter_warps) {
    if (lane() < 8)               // @quarter
        data[threadIdx.x] = 1;    // @quarter_store
}

KERNEL(whole_warps) {
    if (threadIdx.x < 32) data[threadIdx.x] = 1;
}

// Lane n goes round n + 1 times.
KERNEL(staircase) {
    asm volatile("{ .reg .pred more; .reg .u32 left; mov.u32 left, %0;"
                 "again: st.volatile.u32 [%1], left; setp.ne.u32 more, left, 0; sub.u32 left, left, 1; @more bra again; }" ::"r"(lane()),
                 "l"(data + threadIdx.x));
}

// The first warp of each block uses entries 0 and 1, which lead to one place. The second uses entries 2 and 3.
KERNEL(jump_table) {
    asm volatile("{ table: .branchtargets first, first, second, third; brx.idx %0, table;"
                 "first: st.volatile.u32 [%1], 1; bra done; second: st.volatile.u32 [%1], 2; bra done;"
                 "third: st.volatile.u32 [%1], 3; done: }" ::"r"(threadIdx.x / 32 * 2 + threadIdx.x % 2),
                 "l"(data + threadIdx.x));
}

__device__ __noinline__ void store_if(volatile uint32_t *place, bool condition) {
    if (condition) *place = 1;  // @callee
}

KERNEL(calls_apart) { store_if(data + threadIdx.x, threadIdx.x % 2); }
KERNEL(calls_together) { store_if(data + threadIdx.x, blockIdx.x % 2); }

// Global memory.

KERNEL(coalesced) { data[threadIdx.x] = 1; }
KERNEL(misaligned) { data[threadIdx.x + 1] = 1; }
KERNEL(every_other) { data[2 * threadIdx.x] = 1; }
KERNEL(scattered) { data[8 * threadIdx.x] = 1; }  // @scattered
KERNEL(broadcast) { (void)data[0]; }
KERNEL(vectors) { ((uint4 *)data)[threadIdx.x] = {1, 2, 3, 4}; }

KERNEL(guarded) {
    asm volatile("{ .reg .pred low; setp.lt.u32 low, %0, 5; @low st.global.u32 [%1], 1; }" ::"r"(lane()),
                 "l"(__cvta_generic_to_global((void *)(data + 8 * threadIdx.x))));
}

// The odd lanes go their own way, and the shuffle collects them.
KERNEL(rejoined) {
    if (lane() % 2 && data[1000] == 12345) return;
    data[threadIdx.x] = __shfl_xor_sync(~0u, lane(), 1);  // @rejoined
}

__constant__ uint32_t weights[32] = {7};

KERNEL(constants) {
    uint32_t weight;
    asm volatile("ld.u32 %0, [%1];" : "=r"(weight) : "l"(weights + lane()));
    if (weight != (lane() ? 0 : 7)) __trap();
}

// Shared memory.

template <typename T, int Stride> __device__ __forceinline__ void load_shared() {
    __shared__ T tile[32 * Stride + 1];
    (void)((volatile T *)tile)[lane() * Stride];  // @shared_load
}

KERNEL(banks_broadcast) { load_shared<uint32_t, 0>(); }
KERNEL(banks_row) { load_shared<uint32_t, 1>(); }
KERNEL(banks_pairs) { load_shared<uint32_t, 2>(); }
KERNEL(banks_column) { load_shared<uint32_t, 32>(); }
KERNEL(banks_padded) { load_shared<uint32_t, 33>(); }
KERNEL(banks_bytes) { load_shared<uint8_t, 1>(); }
KERNEL(banks_doubles) { load_shared<double, 1>(); }
KERNEL(banks_double_pairs) { load_shared<double, 2>(); }

KERNEL(banks_atomic) {
    __shared__ uint32_t sum;
    asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(uint32_t(__cvta_generic_to_shared(&sum))), "r"(lane()));
}

// One instruction: 8 lanes in one bank of shared memory, and 24 in 96 aligned bytes of global memory.
KERNEL(generic) {
    __shared__ uint32_t tile[8 * 32];
    asm volatile("st.u32 [%0], 1;" ::"l"(lane() < 8 ? tile + 32 * lane() : data + lane()));
}

// Values.

KERNEL(known_bits) {
    uint32_t narrow, of_block, constant;
    uint64_t wide;
    asm volatile("lop3.b32 %0, %1, 0xf, 0x500, 0xea;" : "=r"(narrow) : "r"(threadIdx.x));  // (x & 0xf) | 0x500
    asm volatile("shl.b32 %0, %1, 8;" : "=r"(of_block) : "r"(blockIdx.x));
    asm volatile("not.b32 %0, 7;" : "=r"(constant));
    asm volatile("mul.wide.u32 %0, %1, 0x40000000;" : "=l"(wide) : "r"(narrow));
    data[threadIdx.x] = of_block + constant + (wide >> 32);
}

// What the studies cannot see.

KERNEL(copies) {
    __shared__ uint4 tile[64];
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"(uint32_t(__cvta_generic_to_shared(tile + threadIdx.x))), "l"(__cvta_generic_to_global((uint4 *)data + threadIdx.x)));  // @copy
}

KERNEL(ragged) { data[threadIdx.x] = 1; }

int main() {
    uint32_t *data;
    cudaMalloc(&data, 4096);
    cudaMemset(data, 0, 4096);
    for (auto kernel : {quarter_warps, whole_warps, staircase, jump_table, calls_apart, calls_together, coalesced,
                        misaligned, every_other, scattered, broadcast, vectors, guarded, banks_broadcast, banks_row,
                        banks_pairs, banks_column, banks_padded, banks_bytes, banks_doubles, banks_double_pairs,
                        banks_atomic, generic, known_bits, copies, rejoined, constants})
        kernel<<<2, 64>>>(data);
    for (int threads : {40, 8, 1}) ragged<<<1, threads>>>(data);
    cudaError_t error = cudaDeviceSynchronize();
    puts(error ? cudaGetErrorString(error) : "done");
    return error;
}
