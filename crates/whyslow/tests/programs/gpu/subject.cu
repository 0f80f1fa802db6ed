// A program for probes.cu and tamper.cu to look at. It prints what its kernels computed.
#include <cstdint>
#include <cstdio>

__device__ __noinline__ uint32_t tripled(uint32_t value) {
    return 3 * value;  // @tripled
}

extern "C" __global__ void sums(uint32_t *out) {
    uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, sum;
    asm volatile("{ .reg .pred late; setp.ge.u32 late, %0, 60; @late exit; }" ::"r"(thread));  // @leave
    asm volatile("{ .reg .u32 own; mov.u32 own, %1; sad.u32 %0, own, 0, 1000; }" : "=r"(sum) : "r"(thread));  // @sum
    asm volatile("{ .reg .pred odd; setp.ne.u32 odd, %1, 0; @odd max.u32 %0, %0, 2000; }" : "+r"(sum) : "r"(int(thread % 4 == 1)));  // @guarded
    out[thread] = tripled(sum);  // @store
}

// The load overwrites its own address, and the comparison its own guard.
extern "C" __global__ void chase(uint64_t *link) {
    uint64_t at = __cvta_generic_to_global(link);
    asm volatile("{ .reg .b64 at; .reg .pred go; mov.b64 at, %0; ld.global.u64 at, [at+8]; setp.lt.u32 go, %1, 3; @go setp.gt.u32 go, %1, 99; st.global.u64 [%0], at; }" ::"l"(at), "r"(threadIdx.x));  // @chase
}

// A result of every width.
extern "C" __global__ void widths(double *out) {
    uint16_t small;
    uint32_t chosen;
    float single;
    double twice;
    asm volatile("neg.s16 %0, 1;" : "=h"(small));
    asm volatile("neg.f32 %0, 0f40000000;" : "=f"(single));
    asm volatile("neg.f64 %0, 0d4008000000000000;" : "=d"(twice));
    asm volatile("{ .reg .pred is; testp.finite.f32 is, %1; selp.u32 %0, 5, 6, is; }" : "=r"(chosen) : "f"(single));
    out[0] = small, out[1] = single, out[2] = twice, out[3] = chosen;
}

int main() {
    void *memory;
    cudaMallocManaged(&memory, 1024);
    auto *words = (uint32_t *)memory;
    for (int launch = 0; launch < 2; launch++) sums<<<2, 32>>>(words);
    cudaDeviceSynchronize();
    printf("sums %u %u %u\n", words[0], words[1], words[59]);
    ((uint64_t *)memory)[1] = 1;
    chase<<<1, 8>>>((uint64_t *)memory);
    auto *numbers = (double *)memory;
    widths<<<1, 1>>>(numbers);
    cudaError_t error = cudaDeviceSynchronize();
    printf("widths %g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);
    return error;
}
