// A matrix product that stages tiles in shared memory, and so makes a sixteenth of the naive one's global loads.
#include "matmul.cuh"

__global__ void multiply_tiles(const float *a, const float *b, float *product, int n) {
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        tile_a[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        tile_b[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += tile_a[y][k] * tile_b[k][x];
        __syncthreads();
    }
    if (row < n && column < n) product[row * n + column] = sum;
}

int main(int argc, char **argv) { return run_product("matmul_tiled", multiply_tiles, argc, argv); }
