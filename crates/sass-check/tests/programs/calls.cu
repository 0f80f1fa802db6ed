// Every kind of call: direct, recursive, through a pointer, to the assembler's routines and to the driver.
#include <cstdio>

extern "C" __device__ __noinline__ unsigned paths(unsigned rows, unsigned columns) {
  return rows && columns ? paths(rows - 1, columns) + paths(rows, columns - 1) : 1;
}

extern "C" __device__ __noinline__ unsigned area(unsigned rows, unsigned columns) { return rows * columns; }

__device__ unsigned (*measures[])(unsigned, unsigned) = {paths, area};

extern "C" __global__ void calls(unsigned *cells, double *shares) {
  unsigned rows = cells[threadIdx.x], size = area(rows, 3);
  cells[threadIdx.x] = measures[rows & 1](rows, size) + rows;
  shares[threadIdx.x] /= size;
  if (rows > 9) printf("%u rows\n", rows);
}
