// What kernels get from the runtime and from each other: printf, a heap, a barrier for the grid, and wide atomics.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include "expect.cuh"

#define FORMATS "%d|%5u|%-4x|%+hd|%lld|%c|%8.3s|%.2f|%e|%G|%*d|%%\n", -1, 2u, 255, short(-3), 1ll << 40, 'a', "text", \
                0.125f, 1e-300, 1e10, 4, 7

__global__ void print() { printf(FORMATS); }

__global__ void allocate(size_t bytes, int *succeeded) {
    char *memory = (char *)malloc(bytes);
    if (memory) memory[bytes - 1] = 1;
    *succeeded = memory != nullptr;
    free(memory);
}

// Each round, every thread takes over the value of one in the next block.
__global__ void pass_round(int *values, int rounds) {
    auto grid = cooperative_groups::this_grid();
    int own = grid.thread_rank();
    values[own] = own;
    for (int round = 0; round < rounds; round++) {
        grid.sync();
        int value = values[(own + blockDim.x) % grid.size()];
        grid.sync();
        values[own] = value;
    }
}

struct Sums {
    double real;
    unsigned long long wide;
    __half2 pair;
    unsigned finished;
    double seen_by_last;
};

__global__ void add_up(Sums *sums) {
    atomicAdd(&sums->real, 0.25);
    atomicMax(&sums->wide, (unsigned long long)threadIdx.x << 40);
    atomicAdd(&sums->pair, __floats2half2_rn(1, -2));
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && atomicInc(&sums->finished, gridDim.x) == gridDim.x - 1) sums->seen_by_last = sums->real;
}

int main() {
    int *values;
    Sums *sums;
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    OK(cudaMalloc(&values, 6 * 64 * sizeof(int)));
    allocate<<<1, 1>>>(20 << 20, values);
    EXPECT(fetch(values) == 1);
    allocate<<<1, 1>>>(200 << 20, values);
    EXPECT(fetch(values) == 0);

    int rounds = 4;
    void *arguments[] = {&values, &rounds};
    OK(cudaLaunchCooperativeKernel(pass_round, 6, 64, arguments));
    for (int i = 0; i < 6 * 64; i++) EXPECT(fetch(values + i) == (i + 4 * 64) % (6 * 64));

    OK(cudaMallocManaged(&sums, sizeof *sums));
    *sums = {};
    add_up<<<10, 50>>>(sums);
    print<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(sums->seen_by_last == 125 && sums->wide == 49ull << 40);
    EXPECT(float(sums->pair.x) == 500 && float(sums->pair.y) == -1000);
    printf(FORMATS);
    return finish();
}
