// The host's side of both matrix products. Arguments: the side of the matrices, and the number of launches.
#pragma once

#include "example.cuh"

constexpr int TILE = 16;

inline int run_product(const char *name, void kernel(const float *, const float *, float *, int), int argc, char **argv) {
    int n = argument(1, 100, argc, argv);
    auto a = random_values<float>(n * n, 8), b = random_values<float>(n * n, 8);
    DeviceArray<float> device_a(a), device_b(b), product(n * n);
    dim3 grid(blocks_for(n, TILE), blocks_for(n, TILE)), block(TILE, TILE);
    for (int launches = argument(2, 1, argc, argv); launches > 0; launches--) {
        kernel<<<grid, block>>>(device_a.data, device_b.data, product.data, n);
    }

    std::vector<float> expected(n * n);
    for (int row = 0; row < n; row++) {
        for (int k = 0; k < n; k++) {
            for (int column = 0; column < n; column++) expected[row * n + column] += a[row * n + k] * b[k * n + column];
        }
    }
    return verify(name, product.read(), expected);
}
