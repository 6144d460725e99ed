// A list of (key, index) pairs that can be cut to its least few, in order. Keys are not negative,
// and indices are distinct.
//
// In a short list, an item's place is the number of items before it. That is quadratic, but has no
// branches and fills every lane. A long list is first cut into short ones, as by quicksort.
#pragma once

#include <algorithm>
#include <limits>

#include "cpu/buffer.h"
#include "cpu/partition.h"

namespace rx {

// The last (key, index) that a search still wants.
template <class T>
struct Bound {
  Int<T> key = kNanKey<T>, index = std::numeric_limits<Int<T>>::max();
};

// How many points a guessed radius should admit.
RX_HOST_DEVICE double wanted_count(int64_t k) { return k + 1.5 * std::sqrt(double(k)) + 4; }

// The k-th least of some groups' least keys, once those are merged into kVectors vectors: at least
// k keys are no larger, and seldom many more.
template <int kVectors, class I>
RX_HOST_DEVICE I kth_minimum(const Vec<I> (&least)[4], int64_t k) {
  constexpr int W = kLanes<I>, kStep = min(W, 4);
  Vec<I> merged[kVectors];
  for (int v = 0; v < 4; ++v)
    merged[v % kVectors] = v < kVectors ? least[v] : min(merged[v % kVectors], least[v]);
  I all[kVectors * W];
  memcpy(all, merged, sizeof all);
  Vec<I> before[kVectors] = {}, kth{};
#pragma GCC unroll 1
  for (int j = 0; j < kVectors * W; j += kStep)
    for (int v = 0; v < kVectors; ++v) {
      Vec<I> some{};
      for (int i = j; i < j + kStep; ++i) some -= splat(all[i]) < merged[v];
      before[v] += some;
    }
  for (int v = 0; v < kVectors; ++v) kth = max(kth, merged[v] & (before[v] < splat<I>(k)));
  return lane_max(kth);
}

template <class I>
class Candidates {
  int64_t half_;  // cuts move items between the buffers' two halves

 public:
  explicit Candidates(int64_t capacity)
      : half_(round_up(capacity, 16) + 48),
        keys(2 * half_),
        indices(2 * half_),
        sorted_keys_(2 * half_),
        sorted_indices_(2 * half_) {}

  // Sorts by key, then index, and keeps the first `count`.
  void partial_sort(int64_t count) {
    if (size <= kMostRanked)
      sort_by_rank(0, size, 0);
    else
      sort_by_cutting(0, size, count);
    std::swap(keys, sorted_keys_);
    std::swap(indices, sorted_indices_);
    size = min(count, size);
  }

  void assign(const I* new_keys, const I* new_indices, int64_t count) {
    std::copy_n(new_keys, count, keys.get());
    std::copy_n(new_indices, count, indices.get());
    size = count;
  }

  // For a sorted list: keeps the keys below `limit`.
  void cut_at(I limit) {
    while (size > 0 && keys[size - 1] >= limit) --size;
  }

  Buffer<I> keys, indices;
  int64_t size = 0;

 private:
  static constexpr int W = kLanes<I>, kMostRanked = 12 * W;

  // Finds the places of kVectors vectors of items, from item `first`, and returns their sum.
  template <int kVectors, bool kBreakTies>
  static RX_HOST_DEVICE int rank(const I* keys, const I* indices, int size, int first, I* places) {
    Vec<I> key[kVectors], index[kVectors], place[kVectors] = {}, total{};
    for (int v = 0; v < kVectors; ++v) {
      key[v] = load(keys + first + v * W);
      index[v] = load(indices + first + v * W);
    }
    for (int j = 0; j < size; ++j) {
      const Vec<I> other = splat(keys[j]);
      for (int v = 0; v < kVectors; ++v) {
        // A true comparison is -1, which turns "other < key" into "other <= key".
        if constexpr (kBreakTies)
          place[v] -= other + (splat(indices[j]) < index[v]) < key[v];
        else
          place[v] -= other < key[v];
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      store(places + first + v * W, place[v]);
      total += place[v] & (lane_numbers<I>() < splat<I>(size - first - v * W));
    }
    return lane_sum(total);
  }

  template <bool kBreakTies>
  static RX_HOST_DEVICE int rank_all(const I* keys, const I* indices, int size, I* places) {
    int total = 0, first = 0;
    for (; first + 3 * W < size; first += 4 * W)
      total += rank<4, kBreakTies>(keys, indices, size, first, places);
    if (first + 2 * W < size)
      total += rank<3, kBreakTies>(keys, indices, size, first, places);
    else if (first + W < size)
      total += rank<2, kBreakTies>(keys, indices, size, first, places);
    else if (first < size)
      total += rank<1, kBreakTies>(keys, indices, size, first, places);
    return total;
  }

  void sort_by_rank(int64_t from, int length, int64_t to) {
    alignas(64) I places[kMostRanked];
    const I *from_keys = &keys[from], *from_indices = &indices[from];
    // Equal keys share a place, which shows in the sum.
    if (rank_all<false>(from_keys, from_indices, length, places) != length * (length - 1) / 2)
      rank_all<true>(from_keys, from_indices, length, places);
    I *to_keys = &sorted_keys_[to], *to_indices = &sorted_indices_[to];
    for (int i = 0; i < length; ++i) {
      to_keys[places[i]] = from_keys[i];
      to_indices[places[i]] = from_indices[i];
    }
  }

  // Sorts a piece, or as much of it as falls in the list's first `count` places.
  void sort_by_cutting(int64_t from, int64_t length, int64_t count) {
    const auto cut = [&](const Buffer<I>& by, I value) {
      const int64_t to = from < half_ ? from + half_ : from - half_;
      return partition(by.get(), value, std::exchange(from, to), length, to, keys.get(),
                       indices.get());
    };
    while (from % half_ < count) {
      if (length <= kMostRanked / 2) return sort_by_rank(from, length, from % half_);
      const I pivot = sampled_median(&keys[from], length);
      int64_t below = cut(keys, pivot);
      if (below == 0) below = cut(keys, pivot + 1);
      if (below == length) below = cut(indices, sampled_median(&indices[from], length));
      // Recursing into the smaller part keeps the stack shallow.
      if (2 * below < length) {
        sort_by_cutting(std::exchange(from, from + below), below, count);
        length -= below;
      } else {
        sort_by_cutting(from + below, length - below, count);
        length = below;
      }
    }
  }

  Buffer<I> sorted_keys_, sorted_indices_;
};

}  // namespace rx
