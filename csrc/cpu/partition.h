// Splits parallel arrays by one of them, a vector at a time and without a branch.
#pragma once

#include "cpu/simd.h"

namespace rx {

// Copies each column's [from, from + size) to the same length at `to`, which must not overlap it:
// first the items whose key is below `cut`, then the others. Returns how many are below.
template <class K, class... Column>
RX_HOST_DEVICE int64_t partition(const K* keys, K cut, int64_t from, int64_t size, int64_t to,
                                 Column*... columns) {
  constexpr int W = kLanes<K>;
  const int64_t end = from + size;
  int64_t left = to, right = to + size;
  // Each vector is stored whole at both ends; its lanes on the wrong side are overwritten later.
  for (; from + 2 * W <= end; from += W) {
    const uint32_t below = bits_of(load(keys + from) < splat(cut));
    const auto move = [&](auto* column) {
      const auto lanes = partition_lanes(load(column + from), below);
      store(column + left, lanes);
      store(column + right - W, lanes);
    };
    (move(columns), ...);
    left += __builtin_popcount(below);
    right -= W - __builtin_popcount(below);
  }
  for (; from < end; ++from) {
    const int64_t below = keys[from] < cut;
    right -= 1 - below;
    const int64_t at = right + (left - right) * below;
    left += below;
    ((columns[at] = columns[from]), ...);
  }
  return left - to;
}

// A value near the median of at least nine.
template <class K>
RX_HOST_DEVICE K sampled_median(const K* values, int64_t size) {
  const auto median = [](K a, K b, K c) { return max(min(a, b), min(max(a, b), c)); };
  const int64_t step = size / 9;
  const auto of_three = [&](int i) {
    return median(values[i * step], values[(i + 3) * step], values[(i + 6) * step]);
  };
  return median(of_three(0), of_three(1), of_three(2));
}

}  // namespace rx
