// A mock of libcudart.so.13, because the real one needs more of a driver than its public interface. Like the real one it
// loads modules lazily, gives each thread the primary context, and shuts down at exit. Its error codes are the driver's.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

struct Image {
    const void *fatbin;
    CUmodule module;
    std::vector<std::pair<void **, const char *>> managed;
};
struct Symbol {
    Image *image;
    const char *name;
};

static std::mutex lock;
static auto &symbols = *new std::map<const void *, Symbol>;
static thread_local CUresult last_error;
static thread_local CUlaunchConfig pushed;

static cudaError_t finish(CUresult result) {
    if (result != CUDA_SUCCESS) last_error = result;
    return (cudaError_t)result;
}

static void start() {
    static int once = atexit([] { cuDevicePrimaryCtxRelease(once); });
    CUcontext context;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
}

static CUmodule module_of(Image *image) {
    start();
    std::lock_guard<std::mutex> guard(lock);
    if (!image->module && cuModuleLoadDataEx(&image->module, image->fatbin, 0, nullptr, nullptr) == CUDA_SUCCESS) {
        size_t bytes;
        for (auto [pointer, name] : image->managed) cuModuleGetGlobal((CUdeviceptr *)pointer, &bytes, image->module, name);
    }
    return image->module;
}

static CUdeviceptr address_of(const void *host) {
    CUdeviceptr address = 0;
    size_t bytes;
    cuModuleGetGlobal(&address, &bytes, module_of(symbols.at(host).image), symbols.at(host).name);
    return address;
}

// A cudaKernel_t is not the kernel's host address.
static const void *host_address(const void *kernel) { return symbols.count(kernel) ? kernel : *(void **)kernel; }

static cudaError_t launch(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                          cudaStream_t stream, CUlaunchAttribute *attributes = nullptr, unsigned count = 0) {
    CUfunction function;
    if (cudaError_t error = cudaGetFuncBySymbol(&function, host_address(kernel))) return error;
    CUlaunchConfig launch{grid.x, grid.y, grid.z, block.x, block.y, block.z, (unsigned)shared_bytes, stream, attributes, count};
    return finish(cuLaunchKernelEx(&launch, function, arguments, nullptr));
}

extern "C" {

Image *__cudaRegisterFatBinary(const void **wrapper) { return new Image{wrapper[1], nullptr, {}}; }
void __cudaRegisterFatBinaryEnd(Image *) {}
void __cudaUnregisterFatBinary(Image *) {}
char __cudaInitModule(Image *image) { return module_of(image) != nullptr; }
void __cudaRegisterFunction(Image *image, void *host, void *, const char *name) { symbols[host] = {image, name}; }
void __cudaRegisterVar(Image *image, void *host, void *, const char *name) { symbols[host] = {image, name}; }
void __cudaRegisterManagedVar(Image *image, void **host, void *, const char *name) { image->managed.push_back({host, name}); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    pushed = {grid.x, grid.y, grid.z, block.x, block.y, block.z, (unsigned)shared_bytes, stream, nullptr, 0};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    *grid = dim3(pushed.gridDimX, pushed.gridDimY, pushed.gridDimZ);
    *block = dim3(pushed.blockDimX, pushed.blockDimY, pushed.blockDimZ);
    *shared_bytes = pushed.sharedMemBytes;
    *stream = pushed.hStream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void ***kernel, const void *host) {
    *kernel = new const void *(host);
    return cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *host) {
    return finish(cuModuleGetFunction(function, module_of(symbols.at(host).image), symbols.at(host).name));
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t bytes, cudaStream_t stream) {
    return launch(kernel, grid, block, arguments, bytes, stream);
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, bytes, stream);
}

cudaError_t cudaLaunchKernel_ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t bytes, cudaStream_t stream) {
    return launch(kernel, grid, block, arguments, bytes, stream ? stream : CU_STREAM_PER_THREAD);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t bytes, cudaStream_t stream) {
    CUlaunchAttribute attribute{CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
    attribute.value.cooperative = 1;
    return launch(kernel, grid, block, arguments, bytes, stream, &attribute, 1);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *given, const void *kernel, void **arguments) {
    static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));
    auto attributes = (CUlaunchAttribute *)given->attrs;
    return launch(kernel, given->gridDim, given->blockDim, arguments, given->dynamicSmemBytes, given->stream, attributes, given->numAttrs);
}

cudaError_t cudaFuncSetAttribute(const void *host, cudaFuncAttribute attribute, int value) {
    CUfunction function;
    cudaGetFuncBySymbol(&function, host);
    return finish(cuFuncSetAttribute(function, (CUfunction_attribute)attribute, value));
}

cudaError_t cudaMalloc(void **address, size_t bytes) { return start(), finish(cuMemAlloc((CUdeviceptr *)address, bytes)); }
cudaError_t cudaFree(void *address) { return start(), finish(cuMemFree((CUdeviceptr)address)); }
cudaError_t cudaMemset(void *address, int value, size_t bytes) { return start(), finish(cuMemsetD8((CUdeviceptr)address, value, bytes)); }
cudaError_t cudaDeviceSynchronize() { return start(), finish(cuCtxSynchronize()); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) { return finish(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { return finish(cuStreamEndCapture(stream, graph)); }
cudaError_t cudaGetLastError() { return (cudaError_t)std::exchange(last_error, CUDA_SUCCESS); }
const char *cudaGetErrorString(cudaError_t) { return "mock error"; }

cudaError_t cudaMemcpy(void *target, const void *source, size_t bytes, cudaMemcpyKind) {
    return start(), finish(cuMemcpy((CUdeviceptr)target, (CUdeviceptr)source, bytes));
}

cudaError_t cudaGetSymbolAddress(void **address, const void *host) {
    *address = (void *)address_of(host);
    return cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void *host, const void *source, size_t bytes, size_t offset, cudaMemcpyKind) {
    return finish(cuMemcpyHtoD(address_of(host) + offset, source, bytes));
}

cudaError_t cudaMemcpyFromSymbol(void *target, const void *host, size_t bytes, size_t offset, cudaMemcpyKind) {
    return finish(cuMemcpyDtoH(target, address_of(host) + offset, bytes));
}

cudaError_t cudaDeviceReset() {
    for (auto [host, symbol] : symbols) symbol.image->module = nullptr;
    return start(), finish(cuDevicePrimaryCtxReset(0));
}
}
