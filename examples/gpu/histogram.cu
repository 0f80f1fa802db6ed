// A histogram of bytes, gathered in shared memory and added to a device variable.
#include "example.cuh"

constexpr int BINS = 256;

__device__ unsigned bins[BINS];

__global__ void count_bytes(const unsigned char *bytes, int count) {
    __shared__ unsigned block_bins[BINS];
    block_bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        atomicAdd(&block_bins[bytes[i]], 1);
    }
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], block_bins[threadIdx.x]);
}

int main(int argc, char **argv) {
    int count = argument(1, 100000, argc, argv);
    auto bytes = random_values<unsigned char>(count, BINS);
    std::vector<unsigned> expected(BINS), result(BINS);
    for (unsigned char byte : bytes) expected[byte]++;

    DeviceArray<unsigned char> device_bytes(bytes);
    count_bytes<<<blocks_for(count, 32 * BINS), BINS>>>(device_bytes.data, count);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpyFromSymbol(result.data(), bins, sizeof bins));
    return verify("histogram", result, expected);
}
