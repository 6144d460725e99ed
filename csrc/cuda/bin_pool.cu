// Bin max-pooling: a thread for each (query, bin) and 16 bytes of channels, so a warp reads whole
// rows.
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "kernels.h"

namespace rx {
namespace {

template <class T, int kWide>
__global__ void pool_bins(BinPool<T> args) {
  const Bins& bins = args.bins;
  const int64_t at = thread_number() * kWide, cell = at / args.channels, q = cell / bins.count;
  if (q >= bins.queries) return;
  const T* values =
      args.values + args.cloud_of(q) * args.size * args.channels + (at - cell * args.channels);
  const int64_t s = cell - q * bins.count;
  Packed<T, kWide> best{};
  Packed<int32_t, kWide> winner;
#pragma unroll
  for (int c = 0; c < kWide; ++c) winner.at[c] = -1;
#pragma unroll 4
  for (int j = bins.edge(q, s), end = bins.edge(q, s + 1); j < end; ++j) {
    const int32_t row = args.row(q, j);
    if (row < 0) continue;
    const auto value = *reinterpret_cast<const Packed<T, kWide>*>(values + row * args.channels);
#pragma unroll
    for (int c = 0; c < kWide; ++c)
      if (winner.at[c] < 0 || !keeps_lead(best.at[c], value.at[c]))
        best.at[c] = value.at[c], winner.at[c] = row;
  }
  *reinterpret_cast<Packed<T, kWide>*>(args.pooled + at) = best;
  *reinterpret_cast<Packed<int32_t, kWide>*>(args.winners + at) = winner;
}

}  // namespace

template <class T>
void bin_pool(const Context& context, const BinPool<T>& args) {
  constexpr int kWide = 16 / sizeof(T), kThreads = 256;
  const bool wide =
      args.channels % kWide == 0 && reinterpret_cast<uintptr_t>(args.values) % 16 == 0;
  const int64_t threads = args.bins.queries * args.bins.count * args.channels / (wide ? kWide : 1);
  launch(context, wide ? pool_bins<T, kWide> : pool_bins<T, 1>, ceil_div(threads, kThreads),
         kThreads, args);
}
RX_INSTANTIATE(bin_pool, BinPool)

}  // namespace rx
