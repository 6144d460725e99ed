// Bin max-pooling. A strip of channels keeps its maxima and argmax in registers while the bin's
// rows go by.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "kernels/bin_pool.h"

namespace rx {
namespace {

// Pools kVectors vectors of channels over at least one row.
template <int kVectors, class T>
RX_HOST_DEVICE void pool_strip(const T* values, int64_t channels, const int32_t* rows, int count,
                               T* pooled, int32_t* argmax) {
  constexpr int W = kLanes<T>;
  Vec<T> best[kVectors];
  Vec<Int<T>> where[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    best[v] = load(values + rows[0] * channels + v * W);
    where[v] = splat<Int<T>>(rows[0]);
  }
  for (int j = 1; j < count; ++j) {
    const auto row = splat<Int<T>>(rows[j]);
    for (int v = 0; v < kVectors; ++v) {
      const Vec<T> value = load(values + rows[j] * channels + v * W);
      const auto keep = stays_max(best[v], value);
      best[v] = keep ? best[v] : value;
      where[v] = keep ? where[v] : row;
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    store(pooled + v * W, best[v]);
    for (int lane = 0; lane < W; ++lane) argmax[v * W + lane] = where[v][lane];
  }
}

template <class T>
void pool_bin(const T* values, int64_t channels, const int32_t* rows, int count, T* pooled,
              int32_t* argmax) {
  constexpr int W = kLanes<T>;
  if (count == 0) {
    std::fill_n(pooled, channels, 0);
    std::fill_n(argmax, channels, -1);
  } else if (channels >= W) {
    int64_t c = 0;
    for (; c + 4 * W <= channels; c += 4 * W)
      pool_strip<4>(values + c, channels, rows, count, pooled + c, argmax + c);
    for (; c < channels; c += W) {
      const int64_t at = min(c, channels - W);  // the last strip may overlap
      pool_strip<1>(values + at, channels, rows, count, pooled + at, argmax + at);
    }
  } else {
    for (int64_t c = 0; c < channels; ++c) {
      T best = values[rows[0] * channels + c];
      int32_t where = rows[0];
      for (int j = 1; j < count; ++j)
        if (const T value = values[rows[j] * channels + c]; !stays_max(best, value)) {
          best = value;
          where = rows[j];
        }
      pooled[c] = best;
      argmax[c] = where;
    }
  }
}

}  // namespace

template <class T>
void bin_pool(const Context& context, const BinPool<T>& args) {
  const Bins& bins = args.bins;
  const int64_t grain = 16384 / (bins.k * args.channels + 1);
  parallel_ranges(context.threads, bins.queries, grain, [&](int64_t begin, int64_t end) {
    const Buffer<int32_t> rows(bins.k);
    for (int64_t q = begin; q < end; ++q) {
      const T* values = args.values + args.cloud_of(q) * args.size * args.channels;
      for (int64_t s = 0; s < bins.count; ++s) {
        int count = 0;
        for (int j = bins.edge(q, s), stop = bins.edge(q, s + 1); j < stop; ++j)
          count += (rows[count] = args.row(args.slots_of(q), j)) >= 0;
        const int64_t cell = q * bins.count + s;
        pool_bin(values, args.channels, rows.get(), count, args.pooled + cell * args.stride,
                 args.argmax + cell * args.channels);
      }
    }
  });
}
RX_INSTANTIATE(bin_pool, BinPool)

}  // namespace rx
