// A cloud of any dimension, centred, scaled and rounded to a grid of 16-bit integers.
//
// Rounding moves no point by more than sqrt(dimensions) / 2, and a product of integers is exact, so
// by the triangle inequality it bounds every true distance from both sides. It also takes half the
// time of a product of floats.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "kernels/cloud.h"

namespace rx {

// squared_distance of two rows, with the eight partial sums side by side in vectors.
template <class T>
RX_HOST_DEVICE T row_distance(const T* a, const T* b, int64_t dimensions) {
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    __m256 s{};
    int64_t c = 0;
    for (; c + 8 <= dimensions; c += 8) {
      const __m256 d = _mm256_loadu_ps(a + c) - _mm256_loadu_ps(b + c);
      s = _mm256_fmadd_ps(d, d, s);
    }
    if (c < dimensions) {
      const __m256i rest = _mm256_cmpgt_epi32(_mm256_set1_epi32(dimensions - c),
                                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      const __m256 d = _mm256_maskload_ps(a + c, rest) - _mm256_maskload_ps(b + c, rest);
      s = _mm256_fmadd_ps(d, d, s);
    }
    const __m128 four = _mm256_castps256_ps128(s) + _mm256_extractf128_ps(s, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }
#endif
  return squared_distance(a, b, dimensions);
}

template <class T>
class QuantizedCloud {
 public:
  static constexpr int W = kLanes<int32_t>, kVectors = W == 16 ? 4 : 2, kPanel = kVectors * W;
  static constexpr int32_t kUnknown = std::numeric_limits<int32_t>::max();

  QuantizedCloud(const Search<T>& search, int64_t b, int threads)
      : dimensions(search.points.dimensions),
        pairs(ceil_div(dimensions, 2)),
        size(search.points.length(b)),
        points(search.points.row(b, 0)),
        panels(round_up(size, kPanel) * pairs),
        half_norms(round_up(size, kPanel)),
        center_(dimensions) {
    constexpr int kLeastQueries = 6;  // to pay for the rounding
    if (search.queries.length(b) >= kLeastQueries)
      fit_grid(search.queries.row(b, 0), search.queries.length(b));
    if (scale == 0) return;
    parallel_ranges(threads, ceil_div(size, kPanel), 8, [&](int64_t begin, int64_t end) {
      const Buffer<int32_t> row(pairs);
      for (int64_t i = begin * kPanel; i < end * kPanel; ++i) {
        half_norms[i] = quantize(i < size ? points + i * dimensions : nullptr, scale, row.get());
        int32_t* const column = &panels[i / kPanel * kPanel * pairs + i % kPanel];
        for (int64_t pair = 0; pair < pairs; ++pair) column[pair * kPanel] = row[pair];
      }
    });
  }

  // Writes a point's place on the grid, two coordinates a word, and returns half its squared norm.
  // One that is missing or not finite gets zeros and kUnknown.
  int32_t quantize(const T* point, T factor, int32_t* words) const {
    std::fill_n(words, pairs, 0);
    if (!point || !are_finite(point, dimensions)) return kUnknown;
    typedef int16_t __attribute__((may_alias)) Half;
    Half* __restrict const halves = reinterpret_cast<Half*>(words);
    const T* const center = center_.data();
    int32_t norm = 0;
    for (int64_t c = 0, count = dimensions; c < count; ++c) {
      const T value = (point[c] - center[c]) * factor;
      const int32_t rounded = int32_t(value + std::copysign(T(0.5), value));
      halves[c] = rounded;
      norm += rounded * rounded;
    }
    return norm / 2;
  }

  // A score is half a squared distance on the grid, rounded down by at most 1. These two convert
  // between a score and a true squared distance, each erring upwards.
  double most_distance(int32_t score) const {
    const double distance = (std::sqrt(2.0 * score + 2) + error_) * slack_ / scale;
    return distance * distance;
  }
  int32_t most_score(double squared_distance) const {
    const double distance = std::sqrt(squared_distance) * slack_ * scale + error_;
    return distance < 46000 ? int32_t(distance * distance / 2) + 1 : kUnknown;
  }

  const int64_t dimensions, pairs, size;
  const T* const points;
  Buffer<int32_t> panels;  // [size / kPanel, pairs, kPanel]
  Buffer<int32_t> half_norms;
  T scale = 0;  // 0: there is no grid, and every point is a candidate

 private:
  void fit_grid(const T* queries, int64_t count) {
    // The centre affects the speed alone, so a sample's mean will do.
    int64_t sampled = 0;
    for (int64_t i = 0; i < size; i += size / 64 + 1) {
      if (!are_finite(points + i * dimensions, dimensions)) continue;
      for (int64_t c = 0; c < dimensions; ++c) center_[c] += points[i * dimensions + c];
      ++sampled;
    }
    for (T& sum : center_) sum /= max<int64_t>(sampled, 1);
    T farthest = farthest_of(points, size);
    if (queries != points || count > size) farthest = max(farthest, farthest_of(queries, count));

    using Limits = std::numeric_limits<T>;
    error_ = 1.02 * std::sqrt(dimensions) + 1;
    slack_ = 1 + (dimensions / 8 + 8) * double(Limits::epsilon());
    // Norms below 2^14 keep every score in range. Squares that underflow or overflow are no grid's.
    const double reach = 16000 / slack_ - error_;
    if (farthest > std::sqrt(Limits::min()) && farthest < std::sqrt(Limits::max()) && reach > 0)
      scale = reach / std::sqrt(farthest);
  }

  T farthest_of(const T* rows, int64_t count) const {
    T farthest = 0;
    for (const T* row = rows; row < rows + count * dimensions; row += dimensions) {
      const T distance = row_distance(row, center_.data(), dimensions);
      if (is_finite(distance) || are_finite(row, dimensions)) farthest = max(farthest, distance);
    }
    return farthest;
  }

  std::vector<T> center_;
  double error_ = 0, slack_ = 1;  // of a distance: from the grid, and relative, from floating point
};

}  // namespace rx
