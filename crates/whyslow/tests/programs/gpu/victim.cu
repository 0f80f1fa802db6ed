// Each `not` in `outcomes` leads to one outcome when a bit of its result flips. Any flip in `mark` is traced to its thread.
// Usage: victim FILE, or victim GRID_X Y Z BLOCK_X Y Z
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define ZERO(name) uint32_t name; asm volatile("not.b32 %0, %1;" : "=r"(name) : "r"(ones))

extern "C" __global__ void outcomes(volatile uint32_t *out, uint32_t ones) {
    ZERO(unused);   // @masked
    ZERO(wild);     // @crash
    ZERO(status);   // @other_symptom
    ZERO(printed);  // @changed_stdout
    ZERO(saved);    // @corrupted_output
    uint32_t stuck;
    asm volatile("cnot.b32 %0, %1;" : "=r"(stuck) : "r"(ones));  // @hang
    out[0] = status, out[1] = printed, out[2] = saved, out[3] = unused;
    if (wild) out[1ull << 40] = 1;
    while (stuck) out[3] = 0;
}

extern "C" __global__ void mark(uint64_t *out, uint64_t ones) {
    uint64_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, zero;
    uint32_t thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    asm volatile("not.b64 %0, %1;" : "=l"(zero) : "l"(ones));
    if (zero) printf("%u %u %u, %u %u %u, %d\n", blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, __ffsll(zero) - 1);
    if (block + thread == 0) *out = 1;
}

int main(int argc, char **argv) {
    uint32_t *out;
    cudaMallocManaged(&out, 16);
    if (argc == 7) {
        auto axes = [&](int first) { return dim3(atoi(argv[first]), atoi(argv[first + 1]), atoi(argv[first + 2])); };
        for (int launch = 0; launch < 2; launch++) mark<<<axes(1), axes(4)>>>((uint64_t *)out, ~0ull);
        return cudaDeviceSynchronize();
    }
    outcomes<<<1, 1>>>(out, ~0u);
    if (cudaDeviceSynchronize() != cudaSuccess) return 2;
    printf("printed %u\n", out[1]);
    FILE *file = fopen(argv[1], "w");
    if (!file) return perror(argv[1]), 3;
    fprintf(file, "saved %u\n", out[2]);
    return out[0] != 0;
}
