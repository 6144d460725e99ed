// The maximum over a cloud's rows. A block takes 32 channels of one cloud, one a lane; its warps
// share the rows, and the first then compares their argmax.
#include "cuda/clouds.cuh"
#include "cuda/warp.cuh"
#include "kernels/dense_max.h"

namespace rx {
namespace {

constexpr int kWarps = 16;

template <class T>
__global__ __launch_bounds__(kWarps* kWarp) void pool_rows(DenseMax<T> args, int strips) {
  __shared__ T maxima[kWarps][kWarp];
  __shared__ int32_t argmax[kWarps][kWarp];
  const int64_t b = blockIdx.x / strips, c = int64_t{blockIdx.x % strips} * kWarp + lane_id();
  if (threadIdx.x == 0) require_sound(args.products, b, args.batch);
  const int size = c < args.channels ? args.products.length(b) : 0;
  const T* const values = args.products.row(b, 0);
  // Each warp has a run of rows, so of equal maxima the earlier warp's is the first.
  const int run = ceil_div(size, kWarps), end = min((warp_id() + 1) * run, size);
  T best = -infinity<T>();
  int32_t where = -1;
#pragma unroll 8
  for (int row = warp_id() * run; row < end; ++row)
    if (const T value = values[row * args.channels + c]; !stays_max(best, value)) {
      best = value;
      where = row;
    }
  maxima[warp_id()][lane_id()] = best;
  argmax[warp_id()][lane_id()] = where;
  __syncthreads();
  if (warp_id() > 0 || c >= args.channels) return;
  for (int w = 1; w < kWarps; ++w)
    if (!stays_max(best, maxima[w][lane_id()])) {
      best = maxima[w][lane_id()];
      where = argmax[w][lane_id()];
    }
  args.finish(b, c, best, where);
}

}  // namespace

template <class T>
void dense_max(const Context& context, const DenseMax<T>& args) {
  const int strips = ceil_div(args.channels, kWarp);
  launch(context, pool_rows<T>, args.batch * strips, kWarps * kWarp, args, strips);
}
RX_INSTANTIATE(dense_max, DenseMax)

}  // namespace rx
