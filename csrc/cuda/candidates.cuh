// One warp's list of entries, in shared memory or, for a large k, in scratch.
#pragma once

#include "cuda/tree.cuh"

namespace rx {

template <class T>
struct Candidates {
  static constexpr int kMostRanked = 4 * kWarp;

  Entry<T>* entries;
  int size = 0;

  // Adds the entries of the lanes that want to.
  __device__ void append(Entry<T> entry, bool wanted) {
    const uint32_t votes = ballot(wanted);
    if (wanted) entries[size + votes_before(votes)] = entry;
    size += __popc(votes);
  }

  // Sorts the entries and keeps the first `count`.
  __device__ void partial_sort(int count) {
    warp_sync();
    if (size <= kWarp)
      sort_by_rank<1>();
    else if (size <= 2 * kWarp)
      sort_by_rank<2>();
    else if (size <= 3 * kWarp)
      sort_by_rank<3>();
    else if (size <= kMostRanked)
      sort_by_rank<4>();
    else
      sort_by_merging();
    size = min(size, count);
  }

 private:
  // An entry's place is the number of entries before it: broadcast reads, and no exchanges.
  template <int kEach>
  __device__ void sort_by_rank() {
    Entry<T> mine[kEach];
    int place[kEach] = {};
#pragma unroll
    for (int r = 0; r < kEach; ++r)
      mine[r] = r * kWarp + lane_id() < size ? entries[r * kWarp + lane_id()] : Entry<T>::last();
#pragma unroll 4
    for (int j = 0; j < size; ++j) {
      const Entry<T> other = entries[j];
#pragma unroll
      for (int r = 0; r < kEach; ++r) place[r] += other < mine[r];
    }
    warp_sync();
#pragma unroll
    for (int r = 0; r < kEach; ++r)
      if (place[r] < size) entries[place[r]] = mine[r];
    warp_sync();
  }

  // A bitonic network whose every exchange puts the lesser first, so any size will do.
  __device__ void sort_by_merging() {
    for (int64_t half = 1; half < size; half *= 2)
      for (int64_t step = half; step; step /= 2) {
        for (int64_t pair = lane_id(), i; (i = 2 * pair - (pair & (step - 1))) < size;
             pair += kWarp) {
          const int64_t j = i ^ (step == half ? 2 * half - 1 : step);
          if (j >= size) continue;
          const Entry<T> first = entries[i], second = entries[j];
          if (second < first) entries[i] = second, entries[j] = first;
        }
        warp_sync();
      }
  }
};

}  // namespace rx
