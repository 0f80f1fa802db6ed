// Runs the same functions on the device and on the host, and compares every result. The host's half, bfloat16 and
// 8-bit arithmetic is NVIDIA's own, from its headers; its rounding modes are the processor's.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cfenv>
#include <cmath>
#include <cstdint>
#include <random>

#include "expect.cuh"

#define BOTH __host__ __device__
#define NOTE(...) record.note(__LINE__, __VA_ARGS__)
#ifdef __CUDA_ARCH__
#define EITHER(device, host) (device)
#define ROUNDED(mode, device, host) (device)
#else
#define EITHER(device, host) (host)
#define ROUNDED(mode, device, host) ({ fesetround(mode); volatile auto result = host; fesetround(FE_TONEAREST); result; })
#endif
#define NOTE_ROUNDED(name, arguments, host)                   \
    NOTE(ROUNDED(FE_TOWARDZERO, name##_rz arguments, host)); \
    NOTE(ROUNDED(FE_UPWARD, name##_ru arguments, host));     \
    NOTE(ROUNDED(FE_DOWNWARD, name##_rd arguments, host))

struct Record {
    uint64_t integers[3];
    double reals[3];
    int count;
    struct {
        int line, tolerance;
        uint64_t bits;
    } results[240];

    // The tolerance is in units of the last place. All NaNs are alike.
    template <typename T> BOTH void note(int line, T value, int tolerance = 0) {
        uint64_t bits = 0;
        if (value == value) memcpy(&bits, &value, sizeof value);
        results[count++] = {line, tolerance, value == value ? bits : ~0ull};
    }
};

template <typename T> BOTH void integers(Record &record, T a, T b, T c) {
    NOTE(T(uint64_t(a) * b + c));
    NOTE(b == 0 || b == T(-1) ? a : T(a / b));
    NOTE(b == 0 || b == T(-1) ? a : T(a % b));
    NOTE(T(a / 7 + b % 10));
    NOTE(T(a >> (b & (8 * sizeof a - 1))));
    NOTE(T(uint64_t(a) << (b & 31) ^ ~c));
    NOTE(a < b ? (b < c ? b : c) : a);
    NOTE(int64_t(a) >> 3);
    NOTE(float(a));
    NOTE(double(a));
}

BOTH void bits(Record &record, uint64_t a, uint64_t b) {
    NOTE(uint64_t(__uint128_t(a) * b >> 64));
    NOTE(uint64_t((__int128_t(int64_t(a)) * int64_t(b) + a) >> 50));
    NOTE(uint64_t((__uint128_t(a) << 40) / (b | 1)));
    NOTE(EITHER(__popcll(a), __builtin_popcountll(a)));
    NOTE(EITHER(__ffs(a), __builtin_ffs(a)));
    NOTE(EITHER(__clzll(a), a ? __builtin_clzll(a) : 64));
    NOTE(EITHER(__byte_perm(a, 0, 0x0123), __builtin_bswap32(a)));
    NOTE(uint32_t(a) << (b & 31) | uint32_t(a) >> (-b & 31));
    NOTE(__vimax3_s16x2_relu(a, b, a >> 32));
    NOTE(__viaddmin_u32(a, b, a >> 32));
}

template <typename T> BOTH void reals(Record &record, T a, T b, T c) {
    NOTE(a + b), NOTE(a * c), NOTE(a / b), NOTE(fma(a, b, c)), NOTE(sqrt(a));
    NOTE(floor(a)), NOTE(ceil(a)), NOTE(rint(a)), NOTE(round(a)), NOTE(trunc(a));
    NOTE(fmod(a, b)), NOTE(copysign(a, b == b ? b : 1)), NOTE(a == b ? 0 : fmin(a, b)), NOTE(ldexp(a, -70));
    NOTE((a < b) + 2 * !(a >= c) + 4 * (b != c));
    NOTE(fabs(a) < 1e9 ? int(a) : 0), NOTE(a > 0 && a < 1e19 ? uint64_t(a) : 0), NOTE(float(a));
    // CUDA's library is built from plain instructions, to documented errors.
    NOTE(sin(a), 3), NOTE(cos(a), 3), NOTE(exp(a), 3), NOTE(log(a), 2), NOTE(pow(a, b), 5);
    NOTE(atan2(a, b), 4), NOTE(tanh(a), 4), NOTE(erf(a), 3), NOTE(cbrt(a), 4);
}

BOTH void roundings(Record &record, const volatile double *d, const volatile float *f, volatile int64_t n) {
    NOTE_ROUNDED(__fadd, (f[0], f[1]), f[0] + f[1]);
    NOTE_ROUNDED(__fmul, (f[0], f[1]), f[0] * f[1]);
    NOTE_ROUNDED(__fdiv, (f[0], f[1]), f[0] / f[1]);
    NOTE_ROUNDED(__fmaf, (f[0], f[1], f[2]), fmaf(f[0], f[1], f[2]));
    NOTE_ROUNDED(__fsqrt, (f[0]), sqrtf(f[0]));
    NOTE_ROUNDED(__dsub, (d[0], d[1]), d[0] - d[1]);
    NOTE_ROUNDED(__ddiv, (d[0], d[1]), d[0] / d[1]);
    NOTE_ROUNDED(__fma, (d[0], d[1], d[2]), fma(d[0], d[1], d[2]));
    NOTE_ROUNDED(__dsqrt, (d[0]), sqrt(d[0]));
    NOTE_ROUNDED(__double2float, (d[0]), float(d[0]));
    NOTE_ROUNDED(__ll2float, (n), float(n));
    NOTE_ROUNDED(__ll2double, (n), double(n));
}

BOTH void narrow(Record &record, float a, float b, int n) {
    __half x = a, y = b;
    NOTE(x), NOTE(x + y), NOTE(x * y), NOTE(float(x)), NOTE(x < y), NOTE(__hmax(x, y));
    NOTE(__float2half_rz(a)), NOTE(__float2half_ru(a)), NOTE(__int2half_rd(n)), NOTE(__half2short_rz(x));
    __half2 pair = __hsub2(__halves2half2(x, y), __floats2half2_rn(b, 1));
    NOTE(pair.x), NOTE(pair.y);
    __nv_bfloat16 u = a, v = b;
    NOTE(u), NOTE(u - v), NOTE(u * v), NOTE(__float2bfloat16_rd(a));
    NOTE(__half(__nv_fp8_e4m3(a))), NOTE(__half(__nv_fp8_e5m2(a)));
}

struct Shape {
    BOTH virtual int area(int side) const { return side * side; }
};
struct Triangle : Shape {
    BOTH int area(int side) const override { return side * (side + 1) / 2; }
};
struct Mixed {
    char small;
    short list[5];
    double real;
};

BOTH __attribute__((noinline)) Mixed rotate(Mixed value, int by) {
    value.list[by % 5] += value.small;
    return {char(value.list[(by + 1) % 5]), {value.list[4], value.list[0], 3, value.list[2]}, value.real + by};
}

BOTH int ackermann(int m, int n) { return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1)); }

BOTH void control(Record &record, uint32_t seed) {
    NOTE(ackermann(seed % 3, seed / 3 % 3));
    Shape square;
    Triangle triangle;
    Shape *volatile shape = seed & 8 ? &square : &triangle;
    NOTE(shape->area(seed % 100));
    Mixed mixed = rotate(rotate({char(seed), {1, -2, 3, -4, 5}, 0.5}, seed % 7), seed % 11);
    NOTE(mixed.small + mixed.list[seed % 5] + mixed.real);

    uint8_t digits[12];
    for (int i = 0, j; i < 12; digits[j] = seed >> 2 * i++) {
        for (j = i; j > 0 && digits[j - 1] > uint8_t(seed >> 2 * i); j--) digits[j] = digits[j - 1];
    }
    uint32_t state = 0;
    for (uint8_t digit : digits) {
        switch (digit % 7) {
        case 0: continue;
        case 1: state ^= digit; [[fallthrough]];
        case 2: state *= 3; break;
        case 3: if (state > 500) goto done;
        default: state += digit;
        }
        state++;
    }
done:
    NOTE(state);
}

BOTH void compute(Record &record) {
    auto [a, b, c] = record.integers;
    const double *d = record.reals;
    const float f[3] = {float(d[0]), float(d[1]), float(d[2])};
    integers<int8_t>(record, a, b, c), integers<uint16_t>(record, a, b, c), integers<int16_t>(record, a, b, c);
    integers<int32_t>(record, a, b, c), integers<uint32_t>(record, a, b, c);
    integers<int64_t>(record, a, b, c), integers<uint64_t>(record, a, b, c);
    bits(record, a, b);
    reals(record, f[0], f[1], f[2]), reals(record, d[0], d[1], d[2]);
    roundings(record, d, f, a);
    narrow(record, f[0], f[1], a);
    control(record, a * 0x9e3779b97f4a7c15 >> 32);
}

__global__ void compute_all(Record *records) { compute(records[blockIdx.x * blockDim.x + threadIdx.x]); }

int main() {
    const int BLOCKS = 20, THREADS = 100;
    const double special[] = {0.0, 1.0, 2.5, 0.1, 65520.0, 6e-8, 1e-40, 1e-310, 3.4e38, 1.7e308, INFINITY, NAN};
    std::mt19937_64 random;
    Record *records;
    OK(cudaMallocManaged(&records, BLOCKS * THREADS * sizeof *records));
    for (Record *record = records; record < records + BLOCKS * THREADS; record++) {
        *record = {};
        for (uint64_t &value : record->integers) {
            value = random() % 3 ? int64_t(random()) >> random() % 64 : (1ull << random() % 64) - random() % 2;
        }
        for (double &value : record->reals) {
            value = random() % 4 ? ldexp(double(random()), -76 + int(random() % 24)) : special[random() % 12];
            if (random() % 2) value = -value;
        }
    }
    compute_all<<<BLOCKS, THREADS>>>(records);
    OK(cudaDeviceSynchronize());

    for (Record *device = records; device < records + BLOCKS * THREADS && failures < 20; device++) {
        Record host = *device;
        host.count = 0;
        compute(host);
        EXPECT(host.count == device->count && host.count <= 240);
        for (int i = 0; i < host.count; i++) {
            auto [line, tolerance, expected] = host.results[i];
            uint64_t found = device->results[i].bits;
            if (found - expected + tolerance <= 2u * tolerance) continue;
            printf("line %d, result %d: %lx, not %lx, for %lx %lx and %a %a %a\n", line, i, found, expected,
                   host.integers[0], host.integers[1], host.reals[0], host.reals[1], host.reals[2]);
            failures++;
        }
    }
    return finish();
}
