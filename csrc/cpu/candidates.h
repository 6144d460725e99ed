// A list of (key, index) pairs that can be cut to its least few, in order.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/simd.h"

namespace rx {

template <class I>
class Candidates {
 public:
  explicit Candidates(int64_t capacity)
      : keys(capacity), indices(capacity), spare_keys_(capacity), spare_indices_(capacity) {}

  Buffer<I> keys, indices;
  int64_t size = 0;

  // Sorts by key, then index, and keeps the first `count`.
  void keep_least(int64_t count) {
    if (size <= kMostRanked)
      sort_by_rank();
    else
      sort_by_comparing(lesser(count, size));
    size = lesser(count, size);
  }

 private:
  static constexpr int W = kLanes<I>, kMostRanked = 48 * W;

  // An item's place is the number of items before it. That is quadratic, but has no branches and
  // fills every lane, and short lists are the common case. Returns the sum of the places.
  template <int kVectors, bool kBreakTies>
  RX_SHARED int64_t rank(int first, I* places) const {
    Vec<I> key[kVectors], index[kVectors], place[kVectors] = {}, total{};
    const I *all_keys = keys.get(), *all_indices = indices.get();
    for (int v = 0; v < kVectors; ++v)
      key[v] = load(all_keys + first + v * W), index[v] = load(all_indices + first + v * W);
    for (int j = 0; j < size; ++j) {
      const Vec<I> other = splat(all_keys[j]);
      for (int v = 0; v < kVectors; ++v) {
        // A true comparison is -1, which turns "other < key" into "other <= key".
        if constexpr (kBreakTies)
          place[v] -= other + (splat(all_indices[j]) < index[v]) < key[v];
        else
          place[v] -= other < key[v];
      }
    }
    for (int v = 0; v < kVectors; ++v) store(places + first + v * W, place[v]), total += place[v];
    return lane_sum(total);
  }

  template <bool kBreakTies>
  RX_SHARED int64_t rank_all(I* places) const {
    int64_t total = 0;
    int first = 0;
    for (; first + 3 * W < size; first += 4 * W) total += rank<4, kBreakTies>(first, places);
    if (first + 2 * W < size)
      total += rank<3, kBreakTies>(first, places);
    else if (first + W < size)
      total += rank<2, kBreakTies>(first, places);
    else if (first < size)
      total += rank<1, kBreakTies>(first, places);
    return total;
  }

  void sort_by_rank() {
    alignas(64) I places[kMostRanked];
    store(keys.get() + size, splat<I>(-1));  // lanes past the end add no places
    // Equal keys share a place, which shows in the sum.
    if (rank_all<false>(places) != size * (size - 1) / 2) rank_all<true>(places);
    const I *from_keys = keys.get(), *from_indices = indices.get();
    I *to_keys = spare_keys_.get(), *to_indices = spare_indices_.get();
    for (int i = 0, end = size; i < end; ++i)
      to_keys[places[i]] = from_keys[i], to_indices[places[i]] = from_indices[i];
    std::swap(keys, spare_keys_), std::swap(indices, spare_indices_);
  }

  void sort_by_comparing(int64_t count) {
    pairs_.resize(size);
    for (int64_t i = 0; i < size; ++i) pairs_[i] = {keys[i], indices[i]};
    std::nth_element(pairs_.begin(), pairs_.begin() + count, pairs_.end());
    std::sort(pairs_.begin(), pairs_.begin() + count);
    for (int64_t i = 0; i < count; ++i) keys[i] = pairs_[i].first, indices[i] = pairs_[i].second;
  }

  Buffer<I> spare_keys_, spare_indices_;
  std::vector<std::pair<I, I>> pairs_;
};

}  // namespace rx
