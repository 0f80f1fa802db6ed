// Three transposes: scattered stores, then a shared tile with bank conflicts, then a padded tile with neither.
#include "example.cuh"

constexpr int TILE = 32;

__global__ void transpose_naive(const float *in, float *out, int n) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    if (x < n && y < n) out[x * n + y] = in[y * n + x];
}

template <int PADDING> __global__ void transpose_tiled(const float *in, float *out, int n) {
    __shared__ float tile[TILE][TILE + PADDING];
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    if (x < n && y < n) tile[threadIdx.y][threadIdx.x] = in[y * n + x];
    __syncthreads();
    x = blockIdx.y * TILE + threadIdx.x, y = blockIdx.x * TILE + threadIdx.y;
    if (x < n && y < n) out[y * n + x] = tile[threadIdx.x][threadIdx.y];
}

int main(int argc, char **argv) {
    int n = argument(1, 128, argc, argv);
    auto in = random_values<float>(n * n, 1 << 20);
    std::vector<float> expected(n * n);
    for (int i = 0; i < n * n; i++) expected[i % n * n + i / n] = in[i];

    DeviceArray<float> device_in(in);
    int status = 0;
    for (auto kernel : {transpose_naive, transpose_tiled<0>, transpose_tiled<1>}) {
        DeviceArray<float> out(n * n);
        kernel<<<dim3(blocks_for(n, TILE), blocks_for(n, TILE)), dim3(TILE, TILE)>>>(device_in.data, out.data, n);
        status |= verify("transpose", out.read(), expected);
    }
    return status;
}
