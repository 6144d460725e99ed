// Neighbours in a small cloud: each query scans it whole, from the first-level cache. The search
// finds a radius that admits a little over k points, collects those without a branch, and sorts
// only them.
#pragma once

#include "cpu/candidates.h"

namespace rx {

template <class T>
class ScanSearcher {
 public:
  using I = Int<T>;

  ScanSearcher(const Columns<T>& points, int64_t size, int64_t k)
      : points_(points.view()),
        size_(size),
        k_(k),
        wanted_(wanted_count(k)),
        keys_(size),
        found_(size) {}

  static constexpr int kStep = 4 * kLanes<T>;  // the columns are padded with NaN to a multiple

  Candidates<I>& operator()(Vec3<T> query) {
    constexpr int W = kLanes<T>;
    const auto q = splat(query);
    const auto points = points_;
    const int size = size_, padded = round_up(size, kStep);
    I *const keys = keys_.get(), *const indices = found_.indices.get();
    Vec<I> least[4];
    for (Vec<I>& each : least) each = splat<I>(kNanKey<T>);
    for (int i = 0; i < padded; i += kStep)
      for (int v = 0; v < 4; ++v) {
        const Vec<I> key = distance_keys<T>(squared_distance(points.points(i + v * W), q));
        store(keys + i + v * W, key);
        least[v] = min(least[v], key);
      }

    const Vec<I> limit = splat(2 * k_ <= W       ? kth_minimum<1, I>(least, k_) + 1
                               : k_ <= W         ? kth_minimum<2, I>(least, k_) + 1
                               : 2 * k_ <= kStep ? kth_minimum<4, I>(least, k_) + 1
                                                 : choose_limit(padded));
    Vec<I> index = lane_numbers<I>();
    int count = 0;
    for (int i = 0; i < padded; i += kStep)
      for (int j = i; j < i + kStep; j += W, index += W) {
        const uint32_t inside = bits_of(load(keys + j) < limit);
        store(indices + count, compress_lanes(index, inside));
        count += __builtin_popcount(inside);
      }
    count = min(count, size);  // padding gets in only when every point does
    I* const found_keys = found_.keys.get();
    for (int i = 0; i < count; ++i) found_keys[i] = keys[indices[i]];
    found_.size = count;
    found_.partial_sort(k_);
    return found_;
  }

 private:
  // A key that at least k keys are below, and if possible not many more.
  I choose_limit(int padded) {
    constexpr I kAll = kNanKey<T> + 1;
    if (size_ <= 1.25 * wanted_) return kAll;
    I low = 0, high = kAll;  // too few keys are below `low`, and enough below `high`
    T guess = guess_;
    for (int round = 0; high - low > 1; ++round) {
      I limit = bit_cast<I>(guess);
      if (round >= 6 || limit <= low || limit >= high) limit = low + (high - low) / 2;
      Vec<I> below[4] = {};
      for (int i = 0; i < padded; i += kStep)
        for (int v = 0; v < 4; ++v)
          below[v] -= load(keys_.get() + i + v * kLanes<T>) < splat(limit);
      const I count = lane_sum(below[0] + below[1] + below[2] + below[3]);
      (count < k_ ? low : high) = limit;
      // On a surface, the count grows as the squared radius.
      guess = bit_cast<T>(limit) * (wanted_ / max<T>(count, 1));
      if (count >= k_ && count <= 2 * wanted_ - k_) break;
    }
    if (guess > 0 && is_finite(guess)) guess_ = guess;
    return high;
  }

  typename Columns<T>::View points_;
  int64_t size_, k_;
  T wanted_, guess_ = 1;
  Buffer<I> keys_;
  Candidates<I> found_;
};

}  // namespace rx
