// Code that is awkward to instrument: recursion, structures and pointers in calls, carries, halves and every state space.
#include <cstdio>
#include <cuda_fp16.h>
#include <mma.h>

constexpr int THREADS = 64, ITEMS = 40;

struct Big {
    int items[ITEMS];
};

__host__ __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__host__ __device__ __noinline__ Big doubled(Big big, int at) { return big.items[at] *= 2, big; }
__host__ __device__ __noinline__ int next(int x) { return x + 1; }
__host__ __device__ __noinline__ int twice(int x) { return 2 * x; }

__host__ __device__ int work(int thread, const Big &big, const int *table, const int *reversed) {
    int squares[16];
    for (int i = 0; i < 16; i++) squares[i] = i * i * thread;
    int (*volatile functions[2])(int) = {next, twice};
    unsigned __int128 wide = (unsigned __int128)(big.items[thread % ITEMS] + 3) * ~0ull + thread;
    switch (thread % 7) {
        case 0: return fibonacci(thread % 9);
        case 1: return table[thread % ITEMS] + reversed[thread];
        case 2: return squares[thread % 16];
        case 3: return doubled(big, thread % ITEMS).items[thread % ITEMS];
        case 4: return functions[thread % 2](thread);
        case 5: return int(wide * (wide + 1) >> 64);
        default: return __low2float(__hadd2(__float2half2_rn(thread), __float2half2_rn(1)));
    }
}

__constant__ Big constants;

__global__ void assorted(int *out, const __grid_constant__ Big big) {
    extern __shared__ int reversed[];
    reversed[THREADS - 1 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = work(threadIdx.x, big, constants.items, reversed);
}

// Only the assembler sees this one: the CPU executor has no tensor cores or textures.
__global__ void unlaunched(half *in, float *out, cudaTextureObject_t texture) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> sum;
    load_matrix_sync(a, in, 16);
    load_matrix_sync(b, in, 16);
    fill_fragment(sum, tex2D<float4>(texture, 1, 2).y);
    mma_sync(sum, a, b, sum);
    store_matrix_sync(out, sum, 16, mem_row_major);
}

int main() {
    Big big;
    int *out, reversed[THREADS], wrong = 0;
    for (int i = 0; i < ITEMS; i++) big.items[i] = 7 * i;
    for (int i = 0; i < THREADS; i++) reversed[THREADS - 1 - i] = i;
    cudaMallocManaged(&out, sizeof reversed);
    cudaMemcpyToSymbol(constants, &big, sizeof big);
    assorted<<<1, THREADS, sizeof reversed>>>(out, big);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    for (int i = 0; i < THREADS; i++) wrong += out[i] != work(i, big, big.items, reversed);
    printf("%d of %d differ from the host's\n", wrong, THREADS);
}
