// Every way to launch a kernel, and every kind of variable that kernels share with each other and the host.
// The first argument names one scene.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "expect.cuh"

__device__ int total;
__device__ int table[4] = {1, 2, 3, 4};
__device__ int *third = &table[2];
__constant__ int step = 1;
__managed__ int seen = 5;

extern "C" __global__ void add() { atomicAdd(&total, step); }

// `alias` points at `total`, so a copy of that variable would be found out.
extern "C" __global__ void mix(volatile int *alias) {
    static int calls;
    *alias = 100;
    *(volatile int *)&total += ++calls;
    *third += table[1];
    seen += *alias;
}

extern "C" __global__ void use_shared(int words) {
    extern __shared__ int tile[];
    tile[words - 1 - threadIdx.x] = 1;
    __syncthreads();
    atomicAdd(&total, tile[words - blockDim.x + threadIdx.x]);
}

extern "C" __global__ void store(int *address) { *address = 1; }

extern "C" cudaError_t cudaLaunchKernel_ptsz(const void *, dim3, dim3, void **, size_t, cudaStream_t);

static int read_total() {
    int value = -1;
    OK(cudaMemcpyFromSymbol(&value, total, sizeof value));
    return value;
}

static void variables() {
    int *alias, values[4];
    OK(cudaGetSymbolAddress((void **)&alias, total));
    for (int round = 1; round <= 3; round++) {
        int before = seen;
        mix<<<1, 1>>>(alias);
        OK(cudaMemcpyToSymbol(step, &round, sizeof round));
        add<<<1, 32>>>();
        EXPECT(read_total() == 100 + round + 32 * round);
        EXPECT(seen == before + 100 + round);
    }
    OK(cudaMemcpyFromSymbol(values, table, sizeof values));
    EXPECT(values[2] == 9);
}

static void forms() {
    add<<<1, 1024>>>();
    OK(cudaLaunchKernel(add, 2, 32, nullptr, 0, 0));
    OK(cudaLaunchKernel_ptsz((void *)add, 1, 32, nullptr, 0, 0));
    OK(cudaLaunchCooperativeKernel(add, 2, 32, nullptr));
    cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeIgnore}, {cudaLaunchAttributePriority}};
    attributes[1].val.priority = -1;
    cudaLaunchConfig_t configuration{1, 32, 0, 0, attributes, 2};
    OK(cudaLaunchKernelEx(&configuration, add));

    const int bytes = 60 << 10;
    use_shared<<<1, 32, bytes>>>(bytes / 4);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    use_shared<<<1, 32, bytes>>>(bytes / 4);
    OK(cudaGetLastError());
    add<<<1, 2048>>>();
    EXPECT(cudaGetLastError() != cudaSuccess);
    EXPECT(read_total() == 1024 + 7 * 32);
}

static void threads() {
    std::vector<std::thread> workers;
    for (int i = 0; i < 4; i++) {
        workers.emplace_back([] {
            for (int launch = 0; launch < 25; launch++) add<<<1, 32>>>();
        });
    }
    for (auto &worker : workers) worker.join();
    EXPECT(read_total() == 3200);
}

static void reset() {
    for (int round = 0; round < 2; round++) {
        add<<<1, 32>>>();
        EXPECT(read_total() == 32);
        OK(cudaDeviceReset());
    }
}

// A child that only exits must not report its parent's counts again.
static void forks() {
    add<<<1, 32>>>();
    if (fork() == 0) exit(0);
    wait(nullptr);
    EXPECT(read_total() == 32);
}

static void at_exit() {
    OK(cudaDeviceSynchronize());
    atexit([] { add<<<1, 32>>>(); });
    add<<<1, 32>>>();
}

static void fault() {
    add<<<1, 32>>>();
    store<<<1, 1>>>((int *)0x1000);
    EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    add<<<1, 32>>>();
    EXPECT(cudaGetLastError() == cudaErrorIllegalAddress);
    EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

static void capture() {
    cudaGraph_t graph;
    add<<<1, 32>>>();
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    add<<<1, 32, 0, cudaStreamPerThread>>>();
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    add<<<1, 32>>>();
    OK(cudaDeviceSynchronize());
}

int main(int, char **argv) {
    std::string scene = argv[1];
    if (scene == "variables") variables();
    else if (scene == "forms") forms();
    else if (scene == "threads") threads();
    else if (scene == "reset") reset();
    else if (scene == "fork") forks();
    else if (scene == "exit") at_exit();
    else if (scene == "fault") fault();
    else if (scene == "capture") capture();
    else return 2;
    return finish();
}
