#include <cstdio>

#include "linked.cuh"

static __device__ int hidden = 7;
__device__ int other = 5;
__constant__ int factor;

__device__ int twice(int x) {
    printf("part\n");
    return 2 * x + square(abs(hidden++));
}
