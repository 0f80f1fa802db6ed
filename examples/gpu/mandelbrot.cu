// Escape times of the Mandelbrot set, in managed memory. Neighbouring threads leave the loop at different times.
#include "example.cuh"

constexpr int LIMIT = 100;

// Explicit fused multiply-adds round alike on the host and the device.
__host__ __device__ int escape_time(int pixel, int side) {
    double real = pixel % side * 3.0 / side - 2, imaginary = pixel / side * 3.0 / side - 1.5, x = 0, y = 0;
    int time = 0;
    for (; time < LIMIT && fma(x, x, y * y) < 4; time++) {
        double next_x = fma(x, x, fma(-y, y, real));
        y = fma(2 * x, y, imaginary);
        x = next_x;
    }
    return time;
}

__global__ void draw(int *times, int side) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel < side * side) times[pixel] = escape_time(pixel, side);
}

int main(int argc, char **argv) {
    int side = argument(1, 128, argc, argv), pixels = side * side, *times;
    CHECK(cudaMallocManaged(&times, pixels * sizeof(int)));
    draw<<<blocks_for(pixels, 128), 128>>>(times, side);
    CHECK(cudaDeviceSynchronize());

    std::vector<int> expected(pixels);
    for (int pixel = 0; pixel < pixels; pixel++) expected[pixel] = escape_time(pixel, side);
    return verify("mandelbrot", std::vector<int>(times, times + pixels), expected);
}
