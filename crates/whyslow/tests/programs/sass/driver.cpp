// A mock of libcuda.so.1 that runs nothing, for the SASS level. It is compiled against NVIDIA's cuda.h. It appends each
// launch to the file $MOCK_LOG, with the number of the module, which counts from 0 in the order of loading.
// $MOCK_ARCHITECTURE is 90 unless set, and with $MOCK_REFUSE it launches only kernels of module 0.
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

struct CUctx_st {};
struct CUmod_st {
    int number;
    std::map<std::string, CUdeviceptr> variables;
};
struct CUlib_st : CUmod_st {};
// Also a library's kernel, which the driver tells from a function.
struct CUfunc_st {
    CUmodule module;
    std::string name;
    bool is_kernel;
    int shared_bytes;
};

static CUctx_st context;
static int modules;
static std::string linked;

template <typename T, typename U> static CUresult give(T *result, U value) {
    *result = (T)value;
    return CUDA_SUCCESS;
}

static CUmodule load() { return new CUlib_st{{modules++, {}}}; }

static CUresult launch(CUfunction function, unsigned threads, const char *how) {
    if (getenv("MOCK_REFUSE") && function->module->number > 0) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    std::ofstream(getenv("MOCK_LOG"), std::ios::app)
        << function->module->number << " " << function->name << " " << threads << " " << function->shared_bytes << how << "\n";
    return CUDA_SUCCESS;
}

#define IGNORED(name, ...) \
    CUresult name(__VA_ARGS__) { return CUDA_SUCCESS; }

extern "C" {

IGNORED(cuInit, unsigned)
IGNORED(cuCtxPushCurrent, CUcontext)
IGNORED(cuCtxPopCurrent, CUcontext *)
IGNORED(cuCtxSynchronize)
IGNORED(cuDevicePrimaryCtxReset, CUdevice)
IGNORED(cuModuleUnload, CUmodule)
IGNORED(cuStreamSynchronize, CUstream)
IGNORED(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)
IGNORED(cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)
IGNORED(cuMemFree, CUdeviceptr)
IGNORED(cuLinkCreate, unsigned, CUjit_option *, void **, CUlinkState *)
IGNORED(cuLinkDestroy, CUlinkState)
IGNORED(cuEventCreate, CUevent *, unsigned)
IGNORED(cuEventRecord, CUevent, CUstream)
IGNORED(cuEventSynchronize, CUevent)
IGNORED(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, CUfunction, int, size_t)
#undef cuEventElapsedTime
IGNORED(cuEventElapsedTime, float *, CUevent, CUevent)

CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "mock error"); }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceGetName(char *name, int room, CUdevice) { return snprintf(name, room, "Mock GPU"), CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *current) { return give(current, &context); }
CUresult cuCtxGetDevice(CUdevice *device) { return give(device, 0); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    int architecture = atoi(getenv("MOCK_ARCHITECTURE") ?: "90");
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, architecture / 10);
    return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? architecture % 10 : 4);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return give(address, malloc(bytes)); }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t bytes) { return memset((void *)to, byte, bytes), CUDA_SUCCESS; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return memcpy((void *)to, from, bytes), CUDA_SUCCESS; }

// Every counter reads as 1, so that reports have something to show.
CUresult cuMemcpyDtoH(void *to, CUdeviceptr, size_t bytes) { return std::fill_n((uint64_t *)to, bytes / 8, 1), CUDA_SUCCESS; }

CUresult cuModuleLoad(CUmodule *module, const char *) { return give(module, load()); }
CUresult cuModuleLoadData(CUmodule *module, const void *) { return give(module, load()); }
CUresult cuModuleLoadDataEx(CUmodule *module, const void *, unsigned, CUjit_option *, void **) { return give(module, load()); }
CUresult cuLibraryLoadData(CUlibrary *library, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned) {
    return give(library, load());
}

// As the real one, it does not name what only the compiler refers to.
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    if (name[0] == '$') return CUDA_ERROR_NOT_FOUND;
    auto &known = module->variables[name];
    *address = known = known ?: (CUdeviceptr)malloc(8);
    return give(bytes, 8);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return give(function, new CUfunc_st{module, name, false, 0});
}
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    return give(kernel, new CUfunc_st{library, name, true, 0});
}
CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel) {
    return ((CUfunction)kernel)->is_kernel ? give(library, ((CUfunction)kernel)->module) : CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return cuModuleGetFunction(function, ((CUfunction)kernel)->module, ((CUfunction)kernel)->name.c_str());
}
CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
    return function->is_kernel ? CUDA_ERROR_INVALID_HANDLE : give(module, function->module);
}
CUresult cuFuncGetName(const char **name, CUfunction function) { return give(name, function->name.c_str()); }

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    return give(value, attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? function->shared_bytes : 1024);
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute, int value) { return give(&function->shared_bytes, value); }

CUresult cuLinkAddData(CUlinkState, CUjitInputType, void *ptx, size_t, const char *, unsigned, CUjit_option *, void **) {
    std::ofstream("linked.ptx") << (const char *)ptx;
    return system("LD_PRELOAD= \"$CUDA_HOME/bin/ptxas\" -arch=sm_90 linked.ptx -o linked.cubin") ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS;
}
CUresult cuLinkComplete(CUlinkState, void **cubin, size_t *bytes) {
    std::ifstream file("linked.cubin");
    linked.assign(std::istreambuf_iterator<char>(file), {});
    *bytes = linked.size();
    return give(cubin, linked.data());
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned, CUstream,
                        void **, void **) {
    return launch(function, threads, "");
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                                   CUstream, void **) {
    return launch(function, threads, " cooperative");
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *configuration, CUfunction function, void **, void **) {
    return launch(function, configuration->blockDimX, " configured");
}
}
