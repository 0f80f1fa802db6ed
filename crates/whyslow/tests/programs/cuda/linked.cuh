extern __device__ int other;
extern __constant__ int factor;
__device__ int twice(int x);

template <typename T> __device__ __noinline__ T square(T x) { return x * x; }
