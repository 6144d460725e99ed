// One warp's list of entries, in shared memory or, for a large k, in scratch.
#pragma once

#include "cuda/tree.cuh"

namespace rx {

// For guesses, which no result depends on.
__device__ inline float rough_ratio(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fdividef(a, b);
#else
  return a / b;
#endif
}

// No key or index has its top bit set, so this bit of a - b says whether a < b. Counting by it
// takes half the cycles of comparing.
template <class U>
__device__ int top_bit(U difference) {
  return difference >> (8 * sizeof(U) - 1);
}

template <class T>
struct Candidates {
  static constexpr int kHeld = 4;  // entries a lane that sorting and selecting keep in registers

  Key<T>* keys;  // both 16-byte aligned, with room for a multiple of 8
  uint32_t* indices;
  int size = 0;

  __device__ Entry<T> operator[](int j) const { return {indices[j], keys[j]}; }
  __device__ void set(int j, Entry<T> entry) const {
    indices[j] = entry.index;
    keys[j] = entry.key;
  }

  // Adds the entries of the lanes that want to.
  __device__ void append(Entry<T> entry, bool wanted) {
    const uint32_t votes = ballot(wanted);
    if (wanted) set(size + votes_before(votes), entry);
    size += __popc(votes);
  }

  // Keeps the least k entries and up to `slack` more, in their order; there are k at least. Returns
  // a bound that those kept are before, and the others are not.
  __device__ Entry<T> select(int k, int slack) {
    warp_sync();
    const Entry<T> bound = find_bound(k, slack);
    const int before = size;
    size = 0;
#pragma unroll 1
    for (int first = 0; first < before; first += kWarp) {
      const int j = first + lane_id();
      const Entry<T> entry = j < before ? (*this)[j] : Entry<T>::last();
      warp_sync();
      append(entry, entry < bound);
    }
    size = min(size, k + slack);  // it already is, unless a damaged index repeated its points
    return bound;
  }

  // By key and then index, or by index alone.
  template <bool kByIndex>
  __device__ void sort() {
    warp_sync();
    if (size <= kWarp)
      sort_by_rank<kByIndex, 1>();
    else if (size <= 2 * kWarp)
      sort_by_rank<kByIndex, 2>();
    else if (size <= kHeld * kWarp)
      sort_by_rank<kByIndex, kHeld>();
    else
      sort_by_merging<kByIndex>();
  }

 private:
  static constexpr Key<T> kAbsent = ~Key<T>{0} >> 1;

  template <bool kByIndex>
  static __device__ bool is_before(Entry<T> a, Entry<T> b) {
    return kByIndex ? a.index < b.index : a < b;
  }

  // An interpolation search for the k-th key. Both ends are keys of the list, so each round rules
  // out at least one.
  __device__ Entry<T> find_bound(int k, int slack) const {
    Key<T> held[kHeld];
#pragma unroll
    for (int r = 0; r < kHeld; ++r) {
      const int j = r * kWarp + lane_id();
      held[r] = j < size ? keys[j] : kAbsent;
    }
    const auto for_each_key = [&](auto use) {
#pragma unroll
      for (int r = 0; r < kHeld; ++r) use(held[r]);
#pragma unroll 1
      for (int first = kHeld * kWarp; first < size; first += kWarp)
        use(first + lane_id() < size ? keys[first + lane_id()] : kAbsent);
    };
    // Keys under `end` wrap round to the top, so the extremes are the keys on either side of it.
    struct Split {
      int count;
      Key<T> under, over;
    };
    const auto split_at = [&](Key<T> end) {
      Split mine{0, 0, ~Key<T>{0}};
      for_each_key([&](Key<T> key) {
        const Key<T> past = key - end;
        mine = {mine.count + top_bit(past), max(mine.under, past), min(mine.over, past)};
      });
      return mine;
    };
    Key<T> low = warp_min(split_at(0).over), high = warp_max(split_at(kAbsent).under) + kAbsent;
    int under_low = 0, up_to_high = size;
    const float aim = k + 0.5f * slack - 0.7f;
#pragma unroll 1
    for (int round = 0; up_to_high > k + slack && low < high; ++round) {
      const T fraction = rough_ratio(aim - under_low, up_to_high - under_low - 1);
      const T guess = std::fma(fraction, bit_cast<T>(high) - bit_cast<T>(low), bit_cast<T>(low));
      const Key<T> pivot = round < 6 ? bit_cast<Key<T>>(guess) : low + (high - low) / 2;
      const Key<T> end = min(max(pivot, low), high - 1) + 1;
      const Split mine = split_at(end);
      if (const int count = warp_sum(mine.count); count >= k) {
        high = warp_max(mine.under) + end;
        up_to_high = count;
      } else {
        low = warp_min(mine.over) + end;
        under_low = count;
      }
    }
    if (up_to_high <= k + slack) return Entry<T>::after(high);
    return {end_of_ties(high, k - under_low), high};
  }

  // One past the lowest `count` indices that have this key.
  __device__ uint32_t end_of_ties(Key<T> key, int count) const {
    uint32_t end = 0;
#pragma unroll 1
    for (; count > 0; --count) {
      uint32_t next = kNoIndex;
#pragma unroll 1
      for (int j = lane_id(); j < size; j += kWarp)
        if (keys[j] == key && indices[j] >= end) next = min(next, indices[j]);
      end = warp_min(next) + 1;
    }
    return end;
  }

  // An entry's place is the number of entries before it: broadcast reads, and no exchanges.
  template <bool kByIndex, int kEach>
  __device__ void sort_by_rank() {
    Entry<T> mine[kEach];
    int place[kEach];
#pragma unroll
    for (int r = 0; r < kEach; ++r) {
      const int j = r * kWarp + lane_id();
      mine[r] = j < size ? (*this)[j] : Entry<T>{kNoIndex >> 1, kAbsent};
      if (j >= size && j < (size + 7) / 8 * 8) set(j, mine[r]);
      place[r] = 0;
    }
    warp_sync();
    using Word = std::conditional_t<kByIndex, uint32_t, Key<T>>;
    const auto* words =
        reinterpret_cast<const Packed<Word, 8>*>(kByIndex ? (void*)indices : (void*)keys);
#pragma unroll 1
    for (int left = size; left > 0; left -= 8) {
      const Packed<Word, 8> others = *words++;
#pragma unroll
      for (int i = 0; i < 8 * kEach; ++i) {
        const Entry<T> own = mine[i % kEach];
        place[i % kEach] += top_bit<Word>(others.at[i / kEach] - (kByIndex ? own.index : own.key));
      }
    }
    if constexpr (!kByIndex) {
      // Equal keys took the same place, which leaves the places' sum short.
      int sum = 0;
#pragma unroll
      for (int r = 0; r < kEach; ++r) sum += place[r] < size ? place[r] : 0;
      if (2 * warp_sum(sum) != size * (size - 1)) {
#pragma unroll 1
        for (int j = 0; j < size; ++j) {
          const Entry<T> other = (*this)[j];
#pragma unroll
          for (int r = 0; r < kEach; ++r)
            place[r] += other.key == mine[r].key && other.index < mine[r].index;
        }
      }
    }
    warp_sync();
#pragma unroll
    for (int r = 0; r < kEach; ++r)
      if (place[r] < size) set(place[r], mine[r]);
    warp_sync();
  }

  // A bitonic network whose every exchange puts the smaller first, so any size will do.
  template <bool kByIndex>
  __device__ void sort_by_merging() {
    const uint32_t count = size;
    for (uint32_t half = 1; half < count; half *= 2)
      for (uint32_t step = half; step; step /= 2) {
#pragma unroll 1
        for (uint32_t pair = lane_id(); pair < count; pair += kWarp) {
          const uint32_t i = 2 * pair - (pair & (step - 1));
          const uint32_t j = i ^ (step == half ? 2 * half - 1 : step);
          if (i >= count) break;
          if (j >= count) continue;
          const Entry<T> first = (*this)[i], second = (*this)[j];
          if (!is_before<kByIndex>(second, first)) continue;
          set(i, second);
          set(j, first);
        }
        warp_sync();
      }
  }
};

// The least k of the entries that it is offered: a list that is cut back whenever it fills.
template <class T>
struct Nearest {
  static RX_HOST_DEVICE uint32_t cut_size(uint32_t k) { return k + k / 2 + 24; }
  static int64_t room_for(int64_t k) { return round_up(int64_t{cut_size(k)} + kWarp, 8); }
  // Whether a shorter list will do, with more cuts.
  static bool fits(int64_t k, int room) { return k + k / 8 < room - kWarp; }

  Candidates<T> found;
  int k, room;
  Entry<T> bound;  // only entries before it can matter
  int cut_at = k;  // the first cut comes as soon as it can give a bound

  __device__ void offer(Entry<T> entry) {
    found.append(entry, entry < bound);
    if (found.size >= cut_at) cut();
  }
  __device__ int later_cut() const { return min<int>(cut_size(k), room - kWarp); }
  __device__ void cut() {
    bound = min(bound, found.select(k, k / 8));
    cut_at = later_cut();
  }
};

}  // namespace rx
