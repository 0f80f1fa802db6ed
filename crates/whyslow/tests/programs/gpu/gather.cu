// Loads of each width from global and shared memory, at the indices on standard input. A negative one sits out.
#include <cstdint>
#include <cstdio>

constexpr int ITEMS = 256, MOST_THREADS = 1 << 16;

template <typename T> __global__ void gather(const int *indices, const T *table) {
    __shared__ T tile[ITEMS];
    int index = indices[blockIdx.x * 32 + threadIdx.x];
    if (index >= 0) tile[index] = table[index];  // @gather
    asm volatile("" ::"l"(tile) : "memory");
}

int main() {
    int *indices, threads = 0;
    void *table;
    cudaMallocManaged(&indices, MOST_THREADS * sizeof(int));
    cudaMalloc(&table, ITEMS * sizeof(uint4));
    while (threads < MOST_THREADS && scanf("%d", indices + threads) == 1) threads++;
    gather<<<threads / 32, 32>>>(indices, (uint8_t *)table);
    gather<<<threads / 32, 32>>>(indices, (uint16_t *)table);
    gather<<<threads / 32, 32>>>(indices, (uint32_t *)table);
    gather<<<threads / 32, 32>>>(indices, (uint64_t *)table);
    gather<<<threads / 32, 32>>>(indices, (uint4 *)table);
    return cudaDeviceSynchronize();
}
