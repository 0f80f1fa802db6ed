// The runtime API's documented behaviour, through NVIDIA's own headers. It holds on a GPU as it does for the stand-in.
#include <cooperative_groups.h>

#include <cstdlib>
#include <thread>

#include "expect.cuh"

__device__ int variable[4];
__constant__ int constant[2] = {7, 8};
__managed__ int managed = 3;

struct Mixed {
    char a;
    double b;
    short c;
};

extern "C" __global__ void sum(char first, Mixed mixed, float4 vector, double *result) {
    *result = first + mixed.a + mixed.b + mixed.c + vector.w + constant[1] + managed++;
}

__global__ void increment(int *values) { values[threadIdx.x]++; }

__global__ void __launch_bounds__(128) reverse(int *values) {
    __shared__ int tile[128];
    tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void rotate(int *values) {
    int next = values[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    values[blockIdx.x] = next;
}

__global__ void say(int number) { printf("kernel %d\n", number); }

// Named like the runtime's, but the program's own.
extern "C" __attribute__((noinline)) int cudaOwnFunction(int x) { return x + failures + 1; }

static void properties() {
    int count, device = -1, version, value;
    OK(cudaGetDeviceCount(&count));
    OK(cudaSetDevice(0));
    OK(cudaGetDevice(&device));
    EXPECT(count >= 1 && device == 0);
    FAILS(cudaSetDevice(count), cudaErrorInvalidDevice);
    FAILS(cudaDeviceGetAttribute(&value, (cudaDeviceAttr)9999, 0), cudaErrorInvalidValue);
    OK(cudaRuntimeGetVersion(&version));
    EXPECT(version / 1000 == CUDART_VERSION / 1000);

    struct {
        cudaDeviceProp p;
        int guard = 1234;
    } all;
    memset(&all.p, 0x7f, sizeof all.p);
    OK(cudaGetDeviceProperties(&all.p, 0));
    EXPECT(all.guard == 1234 && strlen(all.p.name) < 64);
#define AGREES(field, name) (OK(cudaDeviceGetAttribute(&value, cudaDevAttr##name, 0)), EXPECT(all.p.field == value))
#define IS(field, name, expected) (AGREES(field, name), EXPECT(value == (expected)))
#define HAS(field, name) (AGREES(field, name), EXPECT(value > 0))
    IS(sharedMemPerBlock, MaxSharedMemoryPerBlock, 48 << 10), IS(regsPerBlock, MaxRegistersPerBlock, 65536);
    IS(warpSize, WarpSize, 32), IS(maxThreadsPerBlock, MaxThreadsPerBlock, 1024), IS(maxThreadsDim[2], MaxBlockDimZ, 64);
    IS(maxGridSize[0], MaxGridDimX, 0x7fffffff), IS(maxGridSize[2], MaxGridDimZ, 65535);
    IS(totalConstMem, TotalConstantMemory, 65536), IS(regsPerMultiprocessor, MaxRegistersPerMultiprocessor, 65536);
    HAS(memPitch, MaxPitch), HAS(major, ComputeCapabilityMajor), AGREES(minor, ComputeCapabilityMinor);
    HAS(textureAlignment, TextureAlignment), HAS(multiProcessorCount, MultiProcessorCount);
    HAS(canMapHostMemory, CanMapHostMemory), HAS(surfaceAlignment, SurfaceAlignment), AGREES(ECCEnabled, EccEnabled);
    HAS(asyncEngineCount, AsyncEngineCount), HAS(unifiedAddressing, UnifiedAddressing), HAS(l2CacheSize, L2CacheSize);
    HAS(memoryBusWidth, GlobalMemoryBusWidth), HAS(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    HAS(streamPrioritiesSupported, StreamPrioritiesSupported), HAS(managedMemory, ManagedMemory);
    HAS(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor), AGREES(maxTexture3D[2], MaxTexture3DDepth);
    HAS(concurrentManagedAccess, ConcurrentManagedAccess), HAS(cooperativeLaunch, CooperativeLaunch);
    HAS(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin), HAS(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
    HAS(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock), HAS(hostRegisterSupported, HostRegisterSupported);
    HAS(memoryPoolsSupported, MemoryPoolsSupported), AGREES(clusterLaunch, ClusterLaunch);

    size_t free, total, limit;
    OK(cudaMemGetInfo(&free, &total));
    EXPECT(free <= total && total == all.p.totalGlobalMem);
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    OK(cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize));
    EXPECT(limit == 32 << 20);
}

static cudaMemoryType type_of(const void *address) {
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, address));
    return attributes.type;
}

static void allocation() {
    int *device, *pinned, *unified, *pooled, *mapped, *plain = (int *)aligned_alloc(4096, 4096);
    OK(cudaMalloc(&device, 400));
    OK(cudaHostAlloc(&pinned, 400, cudaHostAllocMapped));
    OK(cudaMallocManaged(&unified, 400));
    OK(cudaMallocAsync(&pooled, 400, 0));
    EXPECT((size_t)device % 256 == 0 && type_of(device + 99) == cudaMemoryTypeDevice);
    EXPECT(type_of(pinned) == cudaMemoryTypeHost && type_of(unified) == cudaMemoryTypeManaged);
    EXPECT(type_of(plain) == cudaMemoryTypeUnregistered && type_of(&managed) == cudaMemoryTypeManaged);
    OK(cudaHostRegister(plain, 4096, cudaHostRegisterMapped));
    FAILS(cudaHostRegister(plain, 4096, 0), cudaErrorHostMemoryAlreadyRegistered);

    pinned[0] = unified[0] = plain[0] = 41;
    OK(cudaHostGetDevicePointer(&mapped, plain, 0));
    for (int *values : {pinned, unified, mapped}) increment<<<1, 1>>>(values);
    OK(cudaDeviceSynchronize());
    EXPECT(pinned[0] == 42 && unified[0] == 42 && plain[0] == 42);

    OK(cudaHostUnregister(plain));
    FAILS(cudaHostUnregister(plain), cudaErrorHostMemoryNotRegistered);
    FAILS(cudaFree(device + 1), cudaErrorInvalidValue);
    FAILS(cudaFreeHost(device), cudaErrorInvalidValue);
    OK(cudaFree(device)), OK(cudaFreeHost(pinned)), OK(cudaFree(unified)), OK(cudaFreeAsync(pooled, 0));
    OK(cudaFree(nullptr));
    FAILS(cudaMalloc(&device, size_t(1) << 50), cudaErrorMemoryAllocation);
}

static void copies() {
    int host[2][3][4], back[2][3][4] = {}, *device;
    for (int i = 0; i < 24; i++) (&host[0][0][0])[i] = i;
    size_t pitch, row = sizeof host[0][0];
    OK(cudaMallocPitch(&device, &pitch, row, 3));
    OK(cudaMemset2D(device, pitch, 0xff, row, 3));
    OK(cudaMemcpy2D(device, pitch, host[1], row, row / 2, 3, cudaMemcpyHostToDevice));
    EXPECT(fetch(device + 2 * pitch / 4 + 1) == 21 && fetch(device + 2 * pitch / 4 + 2) == -1);
    FAILS(cudaMemcpy2D(device, pitch, host, row, 2 * row, 1, cudaMemcpyHostToDevice), cudaErrorInvalidPitchValue);
    FAILS(cudaMemcpy(device, host, 4, (cudaMemcpyKind)9), cudaErrorInvalidMemcpyDirection);
    FAILS(cudaMemset(device, 0, 1 << 30), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    OK(cudaMemcpyAsync(device, host[1], 4, cudaMemcpyDefault));
    EXPECT(fetch(device) == 12);

    cudaMemcpy3DParms copy{};
    OK(cudaMalloc3D(&copy.dstPtr, copy.extent = make_cudaExtent(row, 3, 2)));
    OK(cudaMemset3D(copy.dstPtr, 0, copy.extent));
    copy.srcPtr = make_cudaPitchedPtr(host, row, 4, 3), copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&copy));
    copy.srcPtr = copy.dstPtr, copy.dstPtr = make_cudaPitchedPtr(back, row, 4, 3), copy.kind = cudaMemcpyDeviceToHost;
    copy.srcPos = make_cudaPos(4, 1, 1), copy.dstPos = make_cudaPos(8, 0, 0), copy.extent = make_cudaExtent(8, 2, 1);
    OK(cudaMemcpy3D(&copy));
    EXPECT(back[0][0][2] == host[1][1][1] && back[0][1][3] == host[1][2][2] && back[0][2][2] == 0);

    size_t size;
    OK(cudaMemcpyToSymbol(variable, host[1], 8, 4));
    OK(cudaGetSymbolAddress((void **)&device, variable));
    OK(cudaGetSymbolSize(&size, variable));
    EXPECT(size == 16 && fetch(device + 2) == 13);
    FAILS(cudaMemcpyToSymbol(variable, host, 16, 4), cudaErrorInvalidValue);
    FAILS(cudaMemcpyFromSymbol(back, failures, 4), cudaErrorInvalidSymbol);
    OK(cudaMemcpyFromSymbol(back, constant, 4));
    EXPECT(back[0][0][0] == 7);
}

static void streams() {
    cudaStream_t stream;
    cudaEvent_t start, end, untimed;
    int least, greatest, priority, order = 0;
    unsigned flags;
    float milliseconds = -1;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -100));
    OK(cudaStreamGetPriority(stream, &priority)), OK(cudaStreamGetFlags(stream, &flags));
    EXPECT(priority == greatest && flags == cudaStreamNonBlocking);
    OK(cudaEventCreate(&start)), OK(cudaEventCreate(&end)), OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    FAILS(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorInvalidResourceHandle);

    OK(cudaEventRecord(start, stream));
    OK(cudaLaunchHostFunc(stream, [](void *order) { *(int *)order += 1; }, &order));
    OK(cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void *order) { *(int *)order *= 10; }, &order, 0));
    OK(cudaEventRecord(end, stream)), OK(cudaEventRecord(untimed, stream)), OK(cudaStreamWaitEvent(0, end));
    OK(cudaStreamSynchronize(stream)), OK(cudaStreamQuery(stream)), OK(cudaEventSynchronize(end)), OK(cudaEventQuery(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    EXPECT(order == 10 && milliseconds >= 0);
    FAILS(cudaEventElapsedTime(&milliseconds, start, untimed), cudaErrorInvalidResourceHandle);
    OK(cudaEventDestroy(start)), OK(cudaStreamDestroy(stream));
}

static void kernels() {
    double *result;
    OK(cudaMallocManaged(&result, sizeof(double)));
    managed = 1000;
    sum<<<1, 1>>>(1, {2, 0.5, 30}, {0, 0, 0, 400}, result);
    OK(cudaDeviceSynchronize());
    EXPECT(*result == 1441.5 && managed == 1001);

    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, reverse));
    EXPECT(attributes.sharedSizeBytes == 512 && attributes.maxThreadsPerBlock == 128 && attributes.ptxVersion == 90);
    EXPECT(attributes.maxDynamicSharedSizeBytes == (48 << 10) - 512 && attributes.numRegs > 0);
    const char *name;
    size_t offset, size;
    OK(cudaFuncGetName(&name, (void *)sum)), OK(cudaFuncGetParamInfo((void *)sum, 2, &offset, &size));
    EXPECT(strcmp(name, "sum") == 0 && offset == 32 && size == 16);

    int blocks, threads, per_multiprocessor, multiprocessors, *values;
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, reverse));
    EXPECT(blocks > 0 && threads > 0 && threads <= 128);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, rotate, 1024, 0));
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    blocks = per_multiprocessor * multiprocessors;
    OK(cudaMallocManaged(&values, 4096 * sizeof(int)));
    for (int i = 0; i < blocks; i++) values[i] = i;
    void *arguments[] = {&values};
    OK(cudaLaunchCooperativeKernel(rotate, blocks, 1024, arguments));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < blocks; i++) EXPECT(values[i] == (i + 1) % blocks);
    FAILS(cudaLaunchCooperativeKernel(rotate, blocks + 1, 1024, arguments), cudaErrorCooperativeLaunchTooLarge);

    // The last error is the thread's own, and outlasts calls that succeed.
    increment<<<0, 1>>>(values);
    std::thread([] { OK(cudaPeekAtLastError()); }).join();
    OK(cudaDeviceSynchronize());
    EXPECT(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess);
    reverse<<<1, 256>>>(values);
    EXPECT(cudaGetLastError() != cudaSuccess);

    puts("before");
    say<<<1, 1>>>(7);
    puts("launched");
    OK(cudaDeviceSynchronize());
}

int main(int argc, char **) {
    if (argc > 1) {
        // The real runtime needs no driver for these.
        for (int code = 0; code < 1000; code++) {
            printf("%d %s: %s\n", code, cudaGetErrorName((cudaError_t)code), cudaGetErrorString((cudaError_t)code));
        }
        return 0;
    }
    properties(), allocation(), copies(), streams(), kernels();
    EXPECT(cudaOwnFunction(1) >= 2);
    return finish();
}
