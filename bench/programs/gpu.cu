// Times one of the examples' kernels, or the plain loop that does the same, for bench/gpu.py.
// Usage: gpu NAME kernel|loop SIZE RUNS. Prints the fastest run's seconds, and a sum of the result.
#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "../../examples/gpu/matmul.cuh"
#include "../../examples/gpu/spmv.cuh"

namespace example {
#define main mandelbrot_main
#include "../../examples/gpu/mandelbrot.cu"
#undef main
#define main naive_main
#include "../../examples/gpu/matmul_naive.cu"
#undef main
#define main tiled_main
#include "../../examples/gpu/matmul_tiled.cu"
#undef main
#define main csr_main
#include "../../examples/gpu/spmv_csr.cu"
#undef main
#define main stencil_main
#include "../../examples/gpu/stencil.cu"
#undef main
} // namespace example

static bool on_host;
static int runs;

// The first run is not timed: it also loads and instruments the kernel. Runs after the third stop at 0.6 seconds.
template <typename T>
static void measure(DeviceArray<T> &result, std::function<void()> kernel, std::function<void(T *)> loop = nullptr) {
    std::vector<T> values(result.count);
    double fastest = INFINITY, spent = 0, sum = 0;
    for (int run = 0; run <= runs && (run <= 3 || spent < 0.6); run++) {
        auto start = std::chrono::steady_clock::now();
        on_host ? loop(values.data()) : (kernel(), CHECK(cudaDeviceSynchronize()));
        std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        if (run > 0) fastest = std::min(fastest, seconds.count()), spent += seconds.count();
    }
    for (T value : on_host ? values : result.read()) sum += value;
    printf("%.9f %.17g\n", fastest, sum);
}

__attribute__((noinline)) static void multiply_loop(const float *a, const float *b, float *product, int n) {
    for (int row = 0; row < n; row++) {
        for (int column = 0; column < n; column++) {
            float sum = 0;
            for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
            product[row * n + column] = sum;
        }
    }
}

__attribute__((noinline)) static void stencil_loop(const float *in, float *out, int n) {
    for (int y = 1; y < n - 1; y++) {
        for (int i = y * n + 1; i < (y + 1) * n - 1; i++) {
            out[i] = 0.5f * in[i] + 0.125f * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
        }
    }
}

int main(int, char **argv) {
    std::string name = argv[1];
    on_host = argv[2] == std::string("loop");
    int n = atoi(argv[3]);
    runs = atoi(argv[4]);

    if (name == "matmul_naive" || name == "matmul_tiled") {
        auto a = random_values<float>(n * n, 8), b = random_values<float>(n * n, 8);
        DeviceArray<float> device_a(a), device_b(b), product(n * n);
        auto kernel = name == "matmul_naive" ? example::multiply : example::multiply_tiles;
        dim3 grid(blocks_for(n, TILE), blocks_for(n, TILE)), block(TILE, TILE);
        measure<float>(
            product, [&] { kernel<<<grid, block>>>(device_a.data, device_b.data, product.data, n); },
            [&](float *out) { multiply_loop(a.data(), b.data(), out, n); });
    } else if (name == "stencil") {
        const float weights[2] = {0.5f, 0.125f};
        CHECK(cudaMemcpyToSymbol(example::weights, weights, sizeof weights));
        auto in = random_values<float>(n * n, 100);
        DeviceArray<float> device_in(in), device_out(n * n);
        dim3 grid(blocks_for(n, 32), blocks_for(n, 8)), block(32, 8);
        measure<float>(
            device_out, [&] { example::spread<<<grid, block>>>(device_in.data, device_out.data, n); },
            [&](float *out) { stencil_loop(in.data(), out, n); });
    } else if (name == "spmv_csr") {
        SparseMatrix matrix(n);
        DeviceArray<int> row_start(matrix.row_start), columns(matrix.columns);
        DeviceArray<float> values(matrix.values), x(random_values<float>(matrix.rows, 8)), y(matrix.rows);
        measure<float>(y, [&] {
            example::multiply_csr<<<blocks_for(matrix.rows, 128), 128>>>(row_start.data, columns.data, values.data,
                                                                         x.data, y.data, matrix.rows);
        });
    } else {
        DeviceArray<int> times(n * n);
        measure<int>(times, [&] { example::draw<<<blocks_for(n * n, 128), 128>>>(times.data, n); });
    }
}
