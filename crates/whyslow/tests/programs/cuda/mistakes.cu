// Kernels that go wrong. The first argument names one. The tests find each line by its comment.
#include <cassert>

#include "expect.cuh"

__device__ void clear(int *values, int index) { values[index] = 0; } // overrun

template <int Slack> __global__ void clear_all(int *values, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count + Slack) clear(values, index); // caller
}

__global__ void wait_apart() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;"); // barrier
    else __syncthreads();
}

__global__ void insist(int limit) { assert(threadIdx.x < limit); }

__global__ void use_tensor_cores(double *sums) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%2}, {%0, %1};" : "+d"(sums[0]), "+d"(sums[1]) : "d"(sums[2])); // tensor
}

int main(int, char **argv) {
    std::string scene = argv[1];
    int *values;
    OK(cudaMalloc(&values, 100 * sizeof(int)));
    if (scene == "overrun") clear_all<1><<<2, 64>>>(values, 100);
    if (scene == "barrier") wait_apart<<<1, 64>>>();
    if (scene == "assert") insist<<<1, 64>>>(40);
    if (scene == "tensor") use_tensor_cores<<<1, 32>>>((double *)values);
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
