// One kernel, which a constructor launches too. It is built as a program, and as a library for host.c.
#include "expect.cuh"

__device__ int launches;

__global__ void count() { launches++; }

static int count_once() {
    int value = 0;
    count<<<1, 1>>>();
    OK(cudaMemcpyFromSymbol(&value, launches, sizeof value));
    return value;
}

// The image is registered before the constructors of its own file run.
static int first = count_once();

extern "C" int run() {
    EXPECT(first == 1 && count_once() == 2);
    return finish();
}

#ifndef LIBRARY
int main() { return run(); }
#endif
