// Sums over a whole grid, in a fixed order: each block leaves a partial, and one kernel adds them.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"

namespace rx {

constexpr int kSumWarps = 16;

template <class U, class Finish>
__global__ __launch_bounds__(kSumWarps* kWarp) void sum_partials_kernel(const U* partials,
                                                                        int64_t count, int64_t size,
                                                                        Finish finish) {
  __shared__ double smem[kSumWarps][kWarp];
  const int64_t i = int64_t{blockIdx.x} * kWarp + lane_id();
  double sum = 0;
#pragma unroll 4
  for (int64_t p = warp_id(); i < size && p < count; p += kSumWarps) sum += partials[p * size + i];
  smem[warp_id()][lane_id()] = sum;
  __syncthreads();
  if (warp_id() > 0 || i >= size) return;
  for (int w = 1; w < kSumWarps; ++w) sum += smem[w][lane_id()];
  finish(i, sum);
}

// Calls finish(i, sum) for each column of partials[count, size].
template <class U, class Finish>
void sum_partials(const Context& context, const U* partials, int64_t count, int64_t size,
                  Finish finish) {
  launch(context, sum_partials_kernel<U, Finish>, ceil_div(size, kWarp), kSumWarps * kWarp,
         partials, count, size, finish);
}

// Writes this block's partial of `size` values. On each warp in turn, contribute(add) calls
// add(i, value) exactly once for each i, across its lanes. The smem may be memory that the block
// has finished with.
template <class U, class Contribute>
__device__ void leave_partial(U* smem, int size, U* partials, Contribute contribute) {
  for (int w = 0; w < int(blockDim.x) / kWarp; ++w) {
    __syncthreads();
    if (w == warp_id()) contribute([&](int i, U value) { smem[i] = w ? smem[i] + value : value; });
  }
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x)
    partials[int64_t{blockIdx.x} * size + i] = smem[i];
}

}  // namespace rx
