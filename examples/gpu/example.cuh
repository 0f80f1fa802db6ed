// Shared by the GPU examples. Each takes its size as its first argument, and checks its result against the host's.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) check(call, #call)

inline void check(cudaError_t error, const char *call) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
    exit(2);
}

inline int argument(int index, int otherwise, int argc, char **argv) {
    int value = argc > index ? atoi(argv[index]) : otherwise;
    if (value > 0) return value;
    fprintf(stderr, "%s: argument %d must be a number above 0\n", argv[0], index);
    exit(2);
}

inline int blocks_for(int items, int per_block) { return (items + per_block - 1) / per_block; }

// A linear congruential generator: the same numbers on every run.
inline uint32_t random_below(uint32_t limit) {
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * limit >> 32;
}

// Small whole numbers, whose sums and products are exact in any order.
template <typename T> std::vector<T> random_values(size_t count, uint32_t limit) {
    std::vector<T> values(count);
    for (T &value : values) value = random_below(limit);
    return values;
}

// An array in the device's memory.
template <typename T> struct DeviceArray {
    T *data;
    size_t count;

    explicit DeviceArray(size_t count) : count(count) {
        CHECK(cudaMalloc(&data, count * sizeof(T)));
        CHECK(cudaMemset(data, 0, count * sizeof(T)));
    }
    explicit DeviceArray(const std::vector<T> &values) : DeviceArray(values.size()) {
        CHECK(cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    }
    DeviceArray(const DeviceArray &) = delete;
    ~DeviceArray() { cudaFree(data); }

    std::vector<T> read() const {
        CHECK(cudaGetLastError());
        std::vector<T> values(count);
        CHECK(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }
};

// Prints whether the device's result is the expected one, and gives the exit status.
template <typename T> int verify(const char *name, const std::vector<T> &result, const std::vector<T> &expected) {
    for (size_t i = 0; i < expected.size(); i++) {
        if (result[i] == expected[i]) continue;
        printf("%s: item %zu is %g, not %g\n", name, i, double(result[i]), double(expected[i]));
        return 1;
    }
    printf("%s: %zu items correct\n", name, expected.size());
    return 0;
}
