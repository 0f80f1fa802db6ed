// With linked_part.cu, a program for -rdc. Both have private things of the same names, and share a template.
#include "expect.cuh"
#include "linked.cuh"

static __device__ int hidden = 4;
__device__ int *pointer = &other;

__global__ void use(int *result) {
    *result = twice(square(hidden++)) + *pointer + factor;
    printf("main\n");
}

int main() {
    int *result, ten = 10;
    OK(cudaMalloc(&result, sizeof(int)));
    OK(cudaMemcpyToSymbol(factor, &ten, sizeof ten));
    use<<<1, 1>>>(result);
    EXPECT(fetch(result) == 2 * 16 + 49 + 5 + 10);
    return finish();
}
