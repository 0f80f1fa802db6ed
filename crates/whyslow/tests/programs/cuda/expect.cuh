// Checks that name their line, and let the program go on.
#pragma once

#include <cstdio>
#include <cstring>
#include <string>

static int failures;

#define EXPECT(condition) ((condition) ? 0 : (failures++, printf("line %d: %s\n", __LINE__, #condition)))
#define OK(call) EXPECT((call) == cudaSuccess)
// The call fails, and leaves its code as the last error, once.
#define FAILS(call, code) (EXPECT((call) == code), EXPECT(cudaGetLastError() == code), OK(cudaGetLastError()))

template <typename T> static T fetch(const T *address) {
    T value{};
    OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

static int finish() {
    if (failures == 0) puts("correct");
    return failures != 0;
}
