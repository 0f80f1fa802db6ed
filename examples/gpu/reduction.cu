// Three sums: a tree whose active threads are scattered, one whose active threads are packed, and warp shuffles.
#include "example.cuh"

constexpr int THREADS = 256;

__device__ int own_value(const int *values, int count) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    return i < count ? values[i] : 0;
}

__global__ void sum_scattered(const int *values, int count, int *total) {
    __shared__ int partial[THREADS];
    partial[threadIdx.x] = own_value(values, count);
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        if (threadIdx.x % (2 * step) == 0) partial[threadIdx.x] += partial[threadIdx.x + step];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

__global__ void sum_packed(const int *values, int count, int *total) {
    __shared__ int partial[THREADS];
    partial[threadIdx.x] = own_value(values, count);
    for (unsigned step = blockDim.x / 2; step > 0; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

__global__ void sum_shuffled(const int *values, int count, int *total) {
    int sum = own_value(values, count);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

int main(int argc, char **argv) {
    int count = argument(1, 20000, argc, argv);
    auto values = random_values<int>(count, 16);
    std::vector<int> expected(1);
    for (int value : values) expected[0] += value;

    DeviceArray<int> device_values(values);
    int status = 0;
    for (auto kernel : {sum_scattered, sum_packed, sum_shuffled}) {
        DeviceArray<int> total(1);
        kernel<<<blocks_for(count, THREADS), THREADS>>>(device_values.data, count, total.data);
        status |= verify("reduction", total.read(), expected);
    }
    return status;
}
