// A mock of libcuda.so.1 over the CPU executor. It is compiled against NVIDIA's cuda.h, so its names, signatures,
// layouts and constants are the real ones. It enforces the documented rules that the shim could break, and appends
// what it is asked to do to the file $MOCK_LOG. Each module that arrives as PTX is saved as $MOCK_LOG.N.ptx.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

extern "C" {
void *mock_open();
CUdeviceptr mock_allocate(void *device, size_t bytes);
bool mock_free(void *device, CUdeviceptr address);
bool mock_holds(void *device, CUdeviceptr address, size_t bytes);
void *mock_load(void *device, const void *image);
CUdeviceptr mock_variable(void *device, void *module, const char *name, size_t *bytes);
void *mock_kernel(void *device, void *module, const char *name);
bool mock_launch(void *device, void *kernel, const unsigned *grid_and_block, unsigned shared_bytes, void **arguments);
}

struct CUctx_st {
    void *device = mock_open();
    CUresult failure = CUDA_SUCCESS;
    // Each thread that has run adds a nanosecond.
    double nanoseconds = 0;
    bool is_capturing = false;
};
struct CUmod_st {
    void *device, *module;
    bool is_ptx;
    // Code that arrives as PTX is taken to want more registers than a block of 1,024 threads can have.
    int registers;
    std::map<std::string, CUfunction> functions;
};
struct CUfunc_st {
    CUmodule module;
    void *kernel;
    std::string name;
    std::map<CUfunction_attribute, int> attributes;
};
struct CUevent_st {
    double nanoseconds;
};

static std::mutex lock;
static CUcontext primary;
static thread_local CUcontext current, pushed_over;
static bool has_ended;

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define IN_CONTEXT                                        \
    std::lock_guard<std::mutex> guard(lock);              \
    REQUIRE(!has_ended, DEINITIALIZED);                   \
    REQUIRE(current, INVALID_CONTEXT);                    \
    if (current->failure != CUDA_SUCCESS) return current->failure

template <typename T, typename U> static CUresult give(T *result, U value) {
    *result = value;
    return CUDA_SUCCESS;
}

static void note(const std::string &line) {
    if (getenv("MOCK_LOG")) std::ofstream(getenv("MOCK_LOG"), std::ios::app) << line << "\n";
}

extern "C" {

CUresult cuInit(unsigned) { return getenv("MOCK_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }

CUresult cuGetErrorString(CUresult error, const char **text) {
    return give(text, error == CUDA_ERROR_ILLEGAL_ADDRESS ? "illegal address" : "mock error");
}

CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    snprintf(name, room, "Mock GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, atoi(getenv("MOCK_MAJOR") ?: "9"));
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 4);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return give(value, 2048);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    std::lock_guard<std::mutex> guard(lock);
    return give(context, primary = primary ? primary : new CUctx_st);
}

// The runtime does this as the process ends.
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return give(&has_ended, true); }
CUresult cuDevicePrimaryCtxReset(CUdevice) { return give(primary, CUctx_st()); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuCtxGetCurrent(CUcontext *context) { return give(context, current); }

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(!has_ended, DEINITIALIZED);
    pushed_over = current;
    return give(&current, context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = current;
    return give(&current, pushed_over);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    IN_CONTEXT;
    return give(device, 0);
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    REQUIRE(!current->is_capturing, STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }
CUresult cuEventSynchronize(CUevent) { return cuCtxSynchronize(); }
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return give(&current->is_capturing, true); }
CUresult cuStreamEndCapture(CUstream, CUgraph *) { return give(&current->is_capturing, false); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    IN_CONTEXT;
    bool is_active = current->is_capturing && stream == CU_STREAM_PER_THREAD;
    return give(status, is_active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    IN_CONTEXT;
    std::map<CUjit_option, void *> given;
    for (unsigned i = 0; i < count; i++) given[options[i]] = values[i];
    bool is_ptx = *(const unsigned *)image != 0xba55ed50;
    if (is_ptx && getenv("MOCK_OLD_COMPILER")) {
        snprintf((char *)given.at(CU_JIT_ERROR_LOG_BUFFER), (size_t)given.at(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES),
                 "Unsupported .version");
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    }
    static int saved;
    if (is_ptx && getenv("MOCK_LOG")) {
        std::ofstream(getenv("MOCK_LOG") + ("." + std::to_string(saved++) + ".ptx")) << (const char *)image;
    }
    int registers = given.count(CU_JIT_MAX_REGISTERS) ? (size_t)given[CU_JIT_MAX_REGISTERS] : is_ptx ? 128 : 40;
    return give(module, new CUmod_st{current->device, mock_load(current->device, image), is_ptx, registers, {}});
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(module->device == current->device, INVALID_HANDLE);
    void *kernel = mock_kernel(current->device, module->module, name);
    REQUIRE(kernel, NOT_FOUND);
    if (!module->functions[name]) {
        module->functions[name] = new CUfunc_st{module, kernel, name, {
            {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, std::min(1024, 65536 / module->registers)},
            {CU_FUNC_ATTRIBUTE_NUM_REGS, module->registers},
            {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 24},
            {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 512},
            {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 48 << 10},
        }};
    }
    return give(function, module->functions[name]);
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(module->device == current->device, INVALID_HANDLE);
    *address = mock_variable(current->device, module->module, name, bytes);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function) { return give(module, function->module); }

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    IN_CONTEXT;
    return give(value, function->attributes[attribute]);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    IN_CONTEXT;
    return give(&function->attributes[attribute], value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t) {
    return give(blocks, 65536 / function->module->registers / threads);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction function, void **arguments, void **extra) {
    IN_CONTEXT;
    int threads = launch->blockDimX * launch->blockDimY * launch->blockDimZ;
    REQUIRE(function->module->device == current->device, INVALID_HANDLE);
    REQUIRE(!extra && threads <= 1024, INVALID_VALUE);
    REQUIRE(threads <= function->attributes[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK], LAUNCH_OUT_OF_RESOURCES);
    REQUIRE((int)launch->sharedMemBytes <= function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES], INVALID_VALUE);

    std::string line = (function->module->is_ptx ? "ptx " : "own ") + function->name;
    if (launch->hStream == CU_STREAM_PER_THREAD) line += " per-thread";
    for (unsigned i = 0; i < launch->numAttrs; i++) {
        CUlaunchAttribute attribute = launch->attrs[i];
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative) line += " cooperative";
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_PRIORITY) line += " priority " + std::to_string(attribute.value.priority);
    }
    note(line);

    current->nanoseconds += launch->gridDimX * launch->gridDimY * launch->gridDimZ * threads;
    bool ended = mock_launch(current->device, function->kernel, &launch->gridDimX, launch->sharedMemBytes, arguments);
    return give(&current->failure, ended ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT;
    REQUIRE(bytes > 0, INVALID_VALUE);
    *address = mock_allocate(current->device, bytes);
    // The driver does not clear memory.
    memset((void *)*address, 0xa5, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    return mock_free(current->device, address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t bytes) {
    IN_CONTEXT;
    REQUIRE(mock_holds(current->device, address, bytes), INVALID_VALUE);
    memset((void *)address, value, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    IN_CONTEXT;
    memmove((void *)target, (void *)source, bytes);
    return CUDA_SUCCESS;
}

static bool holds(CUdeviceptr address, size_t bytes) {
    std::lock_guard<std::mutex> guard(lock);
    return !current || mock_holds(current->device, address, bytes);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t bytes) {
    return holds(target, bytes) ? cuMemcpy(target, (CUdeviceptr)source, bytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t bytes) {
    return holds(source, bytes) ? cuMemcpy((CUdeviceptr)target, source, bytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream) {
    return holds(target, bytes) ? cuMemcpyDtoH((void *)target, source, bytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_EVENT_DEFAULT, INVALID_VALUE);
    return give(event, new CUevent_st);
}

CUresult cuEventRecord(CUevent event, CUstream) {
    IN_CONTEXT;
    return give(&event->nanoseconds, current->nanoseconds);
}

// Drivers keep exporting the name that cuda.h gave this function until CUDA 12.8.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return give(milliseconds, (end->nanoseconds - start->nanoseconds) / 1e6);
}
}
