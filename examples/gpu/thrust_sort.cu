// Thrust's sort, whose kernels come from a library's headers.
#include <algorithm>

#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include "example.cuh"

int main(int argc, char **argv) {
    auto keys = random_values<unsigned>(argument(1, 20000, argc, argv), ~0u);
    DeviceArray<unsigned> device_keys(keys);
    thrust::sort(thrust::device, device_keys.data, device_keys.data + keys.size());
    std::sort(keys.begin(), keys.end());
    return verify("thrust_sort", device_keys.read(), keys);
}
