// Kernels that are hard to rewrite. Each run prints a digest of every result, which no handler may change.
#include <cuda_fp16.h>
#include <mma.h>

#include <cassert>
#include <cstdint>
#include <cstdio>
#include <vector>

#define KERNEL(name) extern "C" __global__ void name(uint32_t *out, const uint32_t *in)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

constexpr int THREADS = 2048, WORDS = 4 * THREADS;

template <int Live> __device__ __forceinline__ void mix(uint32_t *out, const uint32_t *in) {
    uint32_t held[Live], sum = 0;
#pragma unroll
    for (int i = 0; i < Live; i++) held[i] = in[THREAD + 7 * i];
#pragma unroll 1
    for (uint32_t round = in[THREAD] % 3; round < 4; round++) {
#pragma unroll
        for (int i = 0; i < Live; i++) held[i] = held[i] * 5 + held[(i + 1) % Live];
        out[THREADS + THREAD] = held[0];
    }
#pragma unroll
    for (int i = 0; i < Live; i++) sum ^= held[i];
    out[THREAD] = sum;
}

// These leave a handler no register: in a block of 1,024 threads, and in any block.
extern "C" __global__ __launch_bounds__(1024, 1) void crowded(uint32_t *out, const uint32_t *in) { mix<58>(out, in); }
KERNEL(full) { mix<250>(out, in); }

KERNEL(many_predicates) {
    uint32_t bits = in[THREAD], sum = bits;
#pragma unroll 1
    for (int round = 0; round < 5; round++) {
#pragma unroll
        for (int bit = 0; bit < 9; bit++)
            if (bits >> 2 * bit & 1) sum = sum * 3 + in[THREAD + round + bit];
    }
    out[THREAD] = sum;
}

// Division calls the assembler's own routines.
KERNEL(division) {
    uint64_t wide = uint64_t(in[THREAD]) << 20;
    float tiny = __uint_as_float(in[THREAD] >> 7);
    out[THREAD] = wide / (uint64_t(in[THREAD + 1]) * 4099 + 1) + __float_as_uint(tiny / (in[THREAD + 2] + 1));
    out[THREADS + THREAD] = __double2hiint(sqrt(double(wide)) / (tiny + 3.0) + sinf(in[THREAD]));
}

__device__ __noinline__ uint32_t fibonacci(uint32_t n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ uint32_t twice(uint32_t n) { return 2 * n; }
__device__ uint32_t (*functions[])(uint32_t) = {fibonacci, twice};

KERNEL(recursion) { out[THREAD] = fibonacci(in[THREAD] % 7); }
KERNEL(pointers) { out[THREAD] = functions[in[THREAD] % 2](in[THREAD + 1] % 5); }

KERNEL(stack) {
    uint32_t table[24];
    for (int i = 0; i < 24; i++) table[i] = in[THREAD + i];
    for (int i = 0; i < 5; i++) table[table[i] % 24] += i;
    out[THREAD] = table[in[THREAD] % 24];
}

// Shuffles and aggregated atomics, in threads that have parted.
KERNEL(apart) {
    uint32_t value = in[THREAD], odd = __ballot_sync(~0u, value & 1);
    if (value & 1) {
        for (uint32_t round = value % 8; round < 8; round += 2) atomicAdd(out + THREADS, in[THREAD + round] >> 12);
        value = __reduce_max_sync(odd, value) + __shfl_sync(odd, value, __ffs(odd) - 1);
    } else {
        for (uint32_t round = value % 6; round < 6; round += 2) atomicAdd(out + THREADS + 1, 1);
        value = __match_any_sync(~odd, value & 6);
    }
    out[THREAD] = value + __shfl_xor_sync(~0u, value, 1);
}

KERNEL(tensor) {
    using namespace nvcuda::wmma;
    __shared__ half tile[256];
    tile[threadIdx.x] = int(in[THREAD] % 8);
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> product;
    load_matrix_sync(a, tile, 16), load_matrix_sync(b, tile, 16), fill_fragment(product, 1);
    for (int round = 0; round < 3; round++) mma_sync(product, a, b, product);
    out[THREAD] = product.x[0] + product.x[3] * product.x[7];
}

KERNEL(pipeline) {
    __shared__ uint32_t stages[3][256];
    for (int stage = 0; stage < 3; stage++) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(uint32_t(__cvta_generic_to_shared(
                         &stages[stage][threadIdx.x]))), "l"(in + THREAD + stage * THREADS) : "memory");
    }
    asm volatile("cp.async.wait_group 2;" ::: "memory");
    uint32_t sum = stages[0][threadIdx.x];
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    out[THREAD] = sum * stages[1][threadIdx.x] + stages[2][threadIdx.x];
}

KERNEL(system_calls) {
    assert(in[THREAD] != 0);
    if (THREAD == 77) printf("thread 77 has %u\n", in[THREAD]);
    out[THREAD] = in[THREAD + 1];
}

int main() {
    std::vector<uint32_t> words(WORDS);
    uint32_t state = 1, *in, *out;
    for (auto &word : words) word = (state = state * 1664525 + 1013904223) >> 3 | 1u << 30;
    cudaMalloc(&in, 4 * WORDS), cudaMalloc(&out, 4 * WORDS);
    cudaMemcpy(in, words.data(), 4 * WORDS, cudaMemcpyHostToDevice);
    for (auto kernel : {crowded, full, many_predicates, division, recursion, pointers, stack, apart, tensor, pipeline, system_calls}) {
        int block = kernel == crowded ? 1024 : 256;
        cudaMemset(out, 0, 4 * WORDS);
        kernel<<<THREADS / block, block>>>(out, in);
        cudaError_t error = cudaGetLastError();
        if (!error) error = cudaMemcpy(words.data(), out, 4 * WORDS, cudaMemcpyDeviceToHost);
        if (error) return puts(cudaGetErrorString(error)), 1;
        uint64_t digest = 0;
        for (uint32_t word : words) digest = digest * 1099511628211 + word;
        printf("%016lx\n", digest);
    }
}
