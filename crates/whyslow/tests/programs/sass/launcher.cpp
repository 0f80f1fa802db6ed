// Launches kernels without arguments through the driver API, so it is only for the mock driver.
// Usage: launcher data|file|library|cooperative|configured|reset IMAGE THREADS KERNEL…
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

int main(int count, char **words) {
    std::ifstream file(words[2]);
    std::string how = words[1], image(std::istreambuf_iterator<char>(file), {});
    unsigned threads = atoi(words[3]);
    CUmodule module;
    CUlibrary library;
    cuInit(0);
    if (how == "file") cuModuleLoad(&module, words[2]);
    else if (how == "library" || how == "reset") cuLibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    else cuModuleLoadData(&module, image.c_str());
    // The driver has its own copy by now.
    image.assign(image.size(), 'x');

    for (char **name = words + 4; name < words + count; name++) {
        CUfunction function;
        if (how == "library" || how == "reset") cuLibraryGetKernel((CUkernel *)&function, library, *name);
        else cuModuleGetFunction(&function, module, *name);
        if (how == "configured") cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 70000);
        CUlaunchConfig configuration{1, 1, 1, threads, 1, 1, 60000, nullptr, nullptr, 0};
        CUresult result = how == "configured"    ? cuLaunchKernelEx(&configuration, function, nullptr, nullptr)
                          : how == "cooperative" ? cuLaunchCooperativeKernel(function, 1, 1, 1, threads, 1, 1, 0, nullptr, nullptr)
                                                 : cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, nullptr, nullptr, nullptr);
        if (result != CUDA_SUCCESS) return 1;
        if (how == "reset") cuDevicePrimaryCtxReset(0);
    }
    puts("correct");
}
