// A matrix product that loads every operand from global memory.
#include "matmul.cuh"

__global__ void multiply(const float *a, const float *b, float *product, int n) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    product[row * n + column] = sum;
}

int main(int argc, char **argv) { return run_product("matmul_naive", multiply, argc, argv); }
