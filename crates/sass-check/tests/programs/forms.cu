// Kernels that make the assembler use forms of instruction that ordinary programs lack. Compiled, never run.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

namespace groups = cooperative_groups;
using namespace nvcuda;
using u64 = unsigned long long;

extern "C" __global__ void atomics(u64 *wide, double *real, float *single, __half2 *halves, float4 *four, int *out) {
  __shared__ u64 near[32];
  __shared__ float sums[32];
  int lane = threadIdx.x;
  u64 seen = atomicCAS(wide + lane, wide[1], wide[2]) + atomicExch(wide + 3, lane) + atomicMax(wide + 4, lane);
  seen += atomicCAS(near + lane, seen, seen + 1) + atomicExch(near, seen) + atomicAdd(near + 1, seen);
  seen += atomicAdd(real, seen) + atomicAdd(single + lane, seen) + atomicAdd(sums + lane / 2, seen);
  seen += atomicAdd(four + lane, four[40]).w + atomicAdd((float2 *)four, float2{1, 2}).y;
  halves[1] = atomicAdd(halves, halves[2]);
  atomicAdd(real + 1, seen);
  atomicAdd(four + 1, four[41]);
  atomicAdd_system(out, 1);
  __threadfence_system();
  out[lane] = atomicAdd(lane & 1 ? wide : near, seen) + __match_any_sync(~0u, seen);
}

extern "C" __global__ void textures(cudaTextureObject_t texture, cudaSurfaceObject_t surface, float4 *out) {
  float x = threadIdx.x, y = blockIdx.x;
  float4 texel = tex2D<float4>(texture, x, y);
  texel.x += tex1Dfetch<float>(texture, threadIdx.x) + tex3D<float2>(texture, x, y, texel.y).y;
  texel.y += tex2DLod<float>(texture, x, y, texel.z) + tex2Dgather<float4>(texture, y, x, 1).z;
  surf2Dwrite(texel, surface, threadIdx.x * 16, blockIdx.x);
  out[threadIdx.x] = surf2Dread<float4>(surface, blockIdx.x * 16, threadIdx.x);
}

template <class In, class Out, int M, int N, int K, class Stored = In>
__device__ void multiply(const void *in, void *out, int steps) {
  wmma::fragment<wmma::matrix_a, M, N, K, In, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, M, N, K, In, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, M, N, K, Out> c;
  wmma::fill_fragment(c, 0);
#pragma unroll 2
  for (int step = 0; step < steps; step++) {
    wmma::load_matrix_sync(a, (const Stored *)in + step * 256, 16);
    wmma::load_matrix_sync(b, (const Stored *)in + step * 512, 16);
    wmma::mma_sync(c, a, b, c);
  }
  c.x[0] += c.x[1];
  wmma::store_matrix_sync((Out *)out, c, 16, wmma::mem_row_major);
}

extern "C" __global__ void matrices(char *in, char *out, int steps) {
  multiply<__half, __half, 16, 16, 16>(in, out, steps);
  multiply<__nv_bfloat16, float, 16, 16, 16>(in, out + 4096, steps);
  multiply<wmma::precision::tf32, float, 16, 16, 8, float>(in, out + 8192, steps);
  multiply<signed char, int, 16, 16, 16>(in, out + 12288, steps);
  multiply<double, double, 8, 8, 4>(in, out + 16384, steps);
}

extern "C" __global__ void __cluster_dims__(2) clusters(const int4 *in, int4 *out) {
  __shared__ int4 tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> filled;
  if (threadIdx.x == 0) init(&filled, blockDim.x);
  __syncthreads();
  if (threadIdx.x == 0) cuda::memcpy_async(tile, in, cuda::aligned_size_t<16>(sizeof tile), filled);
  filled.arrive_and_wait();
  auto cluster = groups::this_cluster();
  cluster.sync();
  int4 value = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
  unsigned row = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(value.x), "r"(value.w));
  out[threadIdx.x] = value;
}

extern "C" __global__ void oddities(const int *in, long long *out, int count) {
  long long start = clock64();
  int value = in[threadIdx.x], same;
  value = __dp4a(value, in[1], count) + __vabsdiffu4(value, count) + __sad(value, count, 3) + __mul64hi(start, value);
  __nanosleep(value);
  value += __match_all_sync(~0u, value, &same) + __syncthreads_count(value > 3) + __reduce_or_sync(~0u, value);
  __half2 pair = __floats2half2_rn(value, same);
  pair = __hfma2(pair, __hgt2(pair, __hmul2(pair, pair)), h2exp(pair));
  for (int step = 0; step < count; step++) {
    if (in[step] == value) break;
    value += groups::coalesced_threads().shfl(value, 0) + __shfl_xor_sync(in[step], value, 1);
  }
  out[threadIdx.x] = value + __high2float(pair) + clock() + (clock64() - start);
}

extern "C" __global__ void jumps(const unsigned *in, unsigned *out) {
  unsigned value = in[threadIdx.x];
  asm volatile(
      "{\n table: .branchtargets one, two, three;\n brx.idx %1, table;\n"
      "one: mul.lo.u32 %0, %0, %0;\n st.global.u32 [%2], %0;\n bra done;\n"
      "two: popc.b32 %0, %0;\n bra done;\n"
      "three: ld.global.u32 %0, [%2];\n done:\n}"
      : "+r"(value)
      : "r"(value % 3), "l"(out));
  out[threadIdx.x] = value;
}

// Too many values for its registers.
extern "C" __global__ void __maxnreg__(24) spills(const float *in, float *out, int steps) {
  float values[32];
  for (int index = 0; index < 32; index++) values[index] = in[index * blockDim.x + threadIdx.x];
#pragma unroll 1
  for (int step = 0; step < steps; step++)
    for (int index = 0; index < 32; index++) values[index] += values[(index + 7) % 32] * values[(index + 13) % 32];
  for (int index = 0; index < 32; index++) out[index * blockDim.x + threadIdx.x] = values[index];
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
extern "C" __global__ void warp_groups(const u64 *descriptors, const void *tensor, float4 *out, int steps) {
  __shared__ alignas(128) u64 tile[129];
  unsigned near = __cvta_generic_to_shared(tile), is_leader;
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(is_leader));
  if (is_leader)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %2}], [%3];"
                 ::"r"(near), "l"(tensor), "r"(steps), "r"(near + 1024));
  float4 sum = {};
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    asm volatile("wgmma.fence.sync.aligned;");
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
                 : "l"(descriptors[step]), "l"(descriptors[1]));
    asm volatile("wgmma.commit_group.sync.aligned;");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w));
  }
  out[threadIdx.x] = sum;
}
#endif
