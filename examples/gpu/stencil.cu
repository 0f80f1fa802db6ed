// Heat spreading over a plate: a five-point stencil with its weights in constant memory. Arguments: side, steps.
#include <utility>

#include "example.cuh"

__constant__ float weights[2];

__global__ void spread(const float *in, float *out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
    int i = y * n + x;
    out[i] = weights[0] * in[i] + weights[1] * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

int main(int argc, char **argv) {
    int n = argument(1, 128, argc, argv), steps = argument(2, 4, argc, argv);
    // Powers of two, so that a fused multiply-add rounds as the host does.
    const float host_weights[2] = {0.5f, 0.125f};
    CHECK(cudaMemcpyToSymbol(weights, host_weights, sizeof weights));

    auto in = random_values<float>(n * n, 100), out = in;
    DeviceArray<float> device_in(in), device_out(in);
    for (int step = 0; step < steps; step++) {
        spread<<<dim3(blocks_for(n, 32), blocks_for(n, 8)), dim3(32, 8)>>>(device_in.data, device_out.data, n);
        std::swap(device_in.data, device_out.data);
    }

    for (int step = 0; step < steps; step++) {
        for (int y = 1; y < n - 1; y++) {
            for (int i = y * n + 1; i < (y + 1) * n - 1; i++) {
                out[i] = host_weights[0] * in[i] + host_weights[1] * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
            }
        }
        std::swap(in, out);
    }
    return verify("stencil", device_in.read(), in);
}
