// Max-pooling some channels of one bin, for bin_pool's kernel and the lift's.
#pragma once

#include "cuda/warp.cuh"
#include "kernels/bin_pool.h"

namespace rx {

// How many channels a thread takes where their alignment allows.
template <class T>
constexpr int kWideChannels = 16 / sizeof(T);

template <class T>
RX_HOST_DEVICE bool is_wide(const T* values, int64_t channels) {
  return channels % kWideChannels<T> == 0 && reinterpret_cast<uintptr_t>(values) % 16 == 0;
}

template <class T, int kCount>
struct Maxima {
  Packed<T, kCount> values;
  Packed<int32_t, kCount> rows;
};

// Over slots [from, to), whose rows of `values` are row_of(slot), or negative to be skipped.
template <int kCount, class T, class RowOf>
__device__ Maxima<T, kCount> pool_slots(const T* values, uint32_t channels, int from, int to,
                                        RowOf row_of) {
  constexpr int kAtOnce = 4;
  Maxima<T, kCount> best{};
  int first = -1;
  while (from < to && (first = row_of(from)) < 0) ++from;
  const auto load = [&](int row) {
    return *reinterpret_cast<const Packed<T, kCount>*>(values + uint64_t{uint32_t(row)} * channels);
  };
#pragma unroll
  for (int c = 0; c < kCount; ++c) best.rows.at[c] = first;
  if (first < 0) return best;
  best.values = load(first);
  // The first row stands in for any that is missing, so nothing below branches.
  for (int slot = from + 1; slot < to; slot += kAtOnce) {
    int rows[kAtOnce];
    Packed<T, kCount> loaded[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      const int row = row_of(min(slot + n, to - 1));
      rows[n] = row < 0 ? first : row;
      loaded[n] = load(rows[n]);
    }
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n)
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        const bool stays = stays_max(best.values.at[c], loaded[n].at[c]);
        best.values.at[c] = stays ? best.values.at[c] : loaded[n].at[c];
        best.rows.at[c] = stays ? best.rows.at[c] : rows[n];
      }
  }
  return best;
}

// Writes kCount channels from `channel` of one bin of a query, whose cloud's values are given.
template <int kCount, class T>
__device__ void pool_channels(const BinPool<T>& args, const T* values, int64_t query, int bin,
                              int channel) {
  const Bins& bins = args.bins;
  const int64_t cell = query * bins.count + bin;
  const auto best = pool_slots<kCount>(
      values + channel, args.channels, bins.edge(query, bin), bins.edge(query, bin + 1),
      [&, slots = args.slots_of(query)](int slot) { return args.row(slots, slot); });
  *reinterpret_cast<Packed<T, kCount>*>(args.pooled + cell * args.stride + channel) = best.values;
  *reinterpret_cast<Packed<int32_t, kCount>*>(args.argmax + cell * args.channels + channel) =
      best.rows;
}

}  // namespace rx
