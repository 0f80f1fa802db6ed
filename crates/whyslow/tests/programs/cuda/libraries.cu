// Thrust, CUB and cooperative groups, against the standard library.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#include <thrust/unique.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <numeric>
#include <random>

#include "expect.cuh"

namespace cg = cooperative_groups;
using Host = std::vector<int>;
using Device = thrust::device_vector<int>;

static Host on_host(const Device &values, size_t count = SIZE_MAX) {
    Host copy(std::min(count, values.size()));
    thrust::copy_n(values.begin(), copy.size(), copy.begin());
    return copy;
}

struct IsOdd {
    __host__ __device__ bool operator()(int x) const { return x & 1; }
};
struct ByLowBits {
    __host__ __device__ bool operator()(int a, int b) const { return a % 64 < b % 64; }
};
struct Halve {
    __host__ __device__ double operator()(int x) const { return x / 2.0; }
};

static void thrust_algorithms(const Host &input) {
    Device values(input.begin(), input.end()), out(input.size()), other(input.size());
    Host expected(input.size());
    int sum = std::accumulate(input.begin(), input.end(), 0);
    EXPECT(thrust::reduce(values.begin(), values.end()) == sum);
    EXPECT(thrust::transform_reduce(values.begin(), values.end(), Halve(), 0.0, cuda::std::plus<double>()) == sum / 2.0);
    EXPECT(thrust::max_element(values.begin(), values.end()) - values.begin() ==
           std::max_element(input.begin(), input.end()) - input.begin());

    thrust::transform(values.begin(), values.end(), out.begin(), cuda::std::negate<int>());
    std::transform(input.begin(), input.end(), expected.begin(), std::negate<int>());
    EXPECT(on_host(out) == expected);

    thrust::inclusive_scan(values.begin(), values.end(), out.begin());
    std::partial_sum(input.begin(), input.end(), expected.begin());
    EXPECT(on_host(out) == expected);

    size_t odd = thrust::copy_if(values.begin(), values.end(), out.begin(), IsOdd()) - out.begin();
    expected.erase(std::copy_if(input.begin(), input.end(), expected.begin(), IsOdd()), expected.end());
    EXPECT(on_host(out, odd) == expected);

    out = values, expected = input;
    thrust::stable_sort(out.begin(), out.end(), ByLowBits());
    std::stable_sort(expected.begin(), expected.end(), ByLowBits());
    EXPECT(on_host(out) == expected);

    thrust::sequence(other.begin(), other.end());
    thrust::sort_by_key(values.begin(), values.end(), other.begin());
    std::iota(expected.begin(), expected.end(), 0);
    std::stable_sort(expected.begin(), expected.end(), [&](int a, int b) { return input[a] < input[b]; });
    EXPECT(on_host(other) == expected);

    auto ones = thrust::make_constant_iterator(1);
    size_t keys = thrust::reduce_by_key(values.begin(), values.end(), ones, out.begin(), other.begin()).first - out.begin();
    EXPECT(other[0] == std::count(input.begin(), input.end(), out[0]));
    EXPECT(thrust::unique(values.begin(), values.end()) - values.begin() == keys);
}

static void cub_algorithms(const Host &input) {
    Device values(input.begin(), input.end()), out(input.size()), bins(10), scratch(1 << 20);
    int *in = values.data().get(), count = input.size();
    size_t bytes = scratch.size() * sizeof(int);
    OK(cub::DeviceHistogram::HistogramEven(scratch.data().get(), bytes, in, bins.data().get(), 11, 0, 1000, count));
    Host expected(10);
    for (int value : input) expected[value / 100]++;
    EXPECT(on_host(bins) == expected);

    Host cuts{0, 5, 5, 700, count};
    Device device_cuts(cuts.begin(), cuts.end());
    int *starts = device_cuts.data().get();
    OK(cub::DeviceSegmentedRadixSort::SortKeys(scratch.data().get(), bytes, in, out.data().get(), count, 4, starts, starts + 1));
    expected = input;
    for (int i = 0; i < 4; i++) std::sort(expected.begin() + cuts[i], expected.begin() + cuts[i + 1]);
    EXPECT(on_host(out) == expected);
}

#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void groups(const int *values, int *results) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int staged[128];
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, block.size());
    block.sync();
    cuda::memcpy_async(block, staged, values, sizeof staged, barrier);
    barrier.arrive_and_wait();

    int value = staged[threadIdx.x];
    auto tile = cg::tiled_partition<8>(block);
    results[threadIdx.x] = cg::inclusive_scan(tile, value);
    results[128 + threadIdx.x] = cg::reduce(cg::tiled_partition<64>(block), value, cg::plus<int>());
    if (value & 1) {
        auto odd = cg::coalesced_threads();
        int sum = cg::reduce(odd, value, cg::plus<int>());
        if (odd.thread_rank() == 0) cuda::atomic_ref<int, cuda::thread_scope_device>(results[256]) += sum;
    }
}

static void cooperative_groups_in_a_block(const Host &input) {
    Device values(input.begin(), input.end()), results(257);
    groups<<<1, 128>>>(values.data().get(), results.data().get());
    Host expected(257);
    for (int i = 0; i < 128; i++) {
        expected[i] = std::accumulate(&input[i / 8 * 8], &input[i + 1], 0);
        expected[128 + i] = std::accumulate(&input[i / 64 * 64], &input[i / 64 * 64 + 64], 0);
        expected[256] += input[i] & 1 ? input[i] : 0;
    }
    EXPECT(on_host(results) == expected);
}

int main() {
    std::mt19937 random;
    for (int count : {1000, 50001}) {
        Host input(count);
        for (int &value : input) value = random() % 1000;
        thrust_algorithms(input), cub_algorithms(input), cooperative_groups_in_a_block(input);
    }
    return finish();
}
