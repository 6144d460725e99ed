// What a warp keeps of the points that a search shows it, for each kind of answer.
//
// A Gatherer ranks points, and is offered their entries 32 at a time, or takes a StagedChunk whole.
// Only entries before its `bound` can matter.
#pragma once

#include "cuda/staged_cloud.cuh"

namespace rx {

enum class Wanted {
  kNearestByDistance,
  kNearestByIndex,  // the same points, and cheaper. No sum over them depends on the method
  kFirstInBall,     // in index order, with no keys
  kCountInBall,     // a size, and no list
};

// Leaves exactly the neighbours, in the wanted order.
template <Wanted kWanted, bool kListedByIndex, class T>
__device__ void finish(Nearest<T>& best) {
  constexpr bool kByIndex = kWanted != Wanted::kNearestByDistance;
  Candidates<T>& found = best.found;
  // Sorting costs by the warpful, and drops a few more for nothing.
  const bool sorts_by_key = kWanted != Wanted::kNearestByIndex;
  const int slack = sorts_by_key ? -best.k & (kWarp - 1) : 0;
  if (found.size > (sorts_by_key ? max(best.k + slack, 2 * kWarp) : best.k))
    found.select(best.k, slack);
  if (!kByIndex || !kListedByIndex) found.template sort<kByIndex>();
  found.size = min(found.size, best.k);
  warp_sync();
}

// Every neighbour's key is under `limit`, which is positive wherever k is.
template <class T, Wanted kWanted>
struct Gatherer : Nearest<T> {
  static constexpr bool kIsNearest = true;

  __device__ Gatherer(Candidates<T> empty, int k, int room, Key<T> limit)
      : Nearest<T>{empty, k, room, Entry<T>::after(limit - 1)} {}

  __device__ ByDistance<T> ranking() const { return {}; }
  // Whether points with higher indices than all those so far could matter.
  __device__ bool wants_later() const { return true; }

  // False if the chunk's points must be offered instead.
  template <bool kIsFirst>
  __device__ bool take(const StagedCloud& cloud, uint32_t first, int count, Vec3<float> query) {
    // A cut is dear, so it waits until the list is long, or as many again might not fit.
    const int size = this->found.size, expected = size + size * count / StagedCloud::kChunk;
    if (!kIsFirst && size >= this->k && (size >= this->later_cut() || expected > this->room - 16))
      this->cut();
    return StagedChunk(cloud, first, count, query)
        .add_nearest<kWanted == Wanted::kNearestByIndex, kIsFirst>(*this);
  }

  // The list still holds another query's k neighbours, and the farthest of them is a bound.
  template <class PointOf>
  __device__ void start_from_last_list(Vec3<T> query, PointOf point_of) {
    Key<T> farthest = 0;
#pragma unroll 1
    for (int first = 0; first < this->k; first += kWarp) {
      const Vec3<T> p = point_of(this->found.indices[min(first + lane_id(), this->k - 1)]);
      farthest = max(farthest, distance_key(squared_distance(p, query)));
    }
    this->bound = min(this->bound, Entry<T>::after(warp_max(farthest)));
    this->cut_at = this->later_cut();
    warp_sync();
  }

  template <bool kListedByIndex>
  __device__ void finish() {
    rx::finish<kWanted, kListedByIndex>(*this);
  }
};

// Ranks the points in a ball by their indices, and all others last.
template <class T>
struct ByIndexInBall {
  Key<T> limit;

  __device__ Entry<T> operator()(T squared, uint32_t index) const {
    return {index, distance_key(squared) < limit ? index : Entry<T>::last().key};
  }
};

template <class T>
struct Gatherer<T, Wanted::kFirstInBall> : Nearest<T> {
  static constexpr bool kIsNearest = false;

  Key<T> limit;

  __device__ Gatherer(Candidates<T> empty, int k, int room, Key<T> limit)
      : Nearest<T>{empty, k, room, Entry<T>::after(INT32_MAX)}, limit(limit) {
    // Few balls hold many more than k points, so an early bound seldom repays its cut.
    this->cut_at = this->later_cut();
  }

  __device__ ByIndexInBall<T> ranking() const { return {limit}; }
  __device__ bool wants_later() const { return this->found.size < this->k; }

  template <bool kIsFirst>
  __device__ bool take(const StagedCloud& cloud, uint32_t first, int count, Vec3<float> query) {
    const StagedChunk chunk(cloud, first, count, query);
    const uint32_t mask = chunk.mask_within(limit);
    const int added = min(warp_sum(__popc(mask)), this->k - this->found.size);
    if (added > 0) chunk.list<true>(mask, added, this->found);
    return true;
  }

  template <bool kListedByIndex>
  __device__ void finish() {
    if (!kListedByIndex) rx::finish<Wanted::kFirstInBall, false>(*this);
    this->found.size = min(this->found.size, this->k);
    warp_sync();
  }
};

template <class T>
struct Gatherer<T, Wanted::kCountInBall> {
  static constexpr bool kIsNearest = false;

  Candidates<T> found;
  Entry<T> bound;

  __device__ Gatherer(Candidates<T> empty, int, int, Key<T> limit)
      : found(empty), bound(Entry<T>::after(limit - 1)) {}

  __device__ ByDistance<T> ranking() const { return {}; }
  __device__ bool wants_later() const { return true; }
  __device__ void offer(Entry<T> entry) { found.size += __popc(ballot(entry < bound)); }

  template <bool kIsFirst>
  __device__ bool take(const StagedCloud& cloud, uint32_t first, int count, Vec3<float> query) {
    const StagedChunk chunk(cloud, first, count, query);
    found.size += warp_sum(__popc(chunk.mask_within(bound.key + 1)));
    return true;
  }

  template <bool kListedByIndex>
  __device__ void finish() {}
};

}  // namespace rx
