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

  // Takes a ball that holds all of the chunk's points that can matter. False if ties, or distances
  // that are not finite, leave no such ball that fits: the points must then be offered.
  template <bool kIsFirst>
  __device__ bool take(const StagedChunk& chunk) {
    constexpr uint32_t kInfinite = 0x7f800000;
    const int k = this->k, size = this->found.size;
    // A cut is dear, so it waits until the list is long, or as many again might not fit.
    const int expected = size + size * chunk.count / StagedCloud::kChunk;
    if (!kIsFirst && size >= k && (size >= this->later_cut() || expected > this->room - 16))
      this->cut();
    const int room = this->room - this->found.size;
    const uint32_t ceiling = min(this->bound.key + 1, kInfinite);
    const auto will_do = [&](const Ball& ball) {
      if (ball.count >= k) return ball.count <= room;
      return ball.limit == ceiling && ball.count <= room &&
             (this->bound.key < kInfinite || ball.count == int(chunk.count));
    };
    const float wanted = 1.15f * k + 5.5f;
    const Ball ball = chunk.measure([&](const auto& distances) {
      // On a surface the count grows as the squared radius does beyond the nearest point's, and a
      // lane's nearest is about the 32nd.
      uint32_t limit = ceiling;
      float nearest = 0;
      if (kIsFirst && int(chunk.count) > max(k + k / 2, kWarp)) {
        const uint32_t own = distances.lanes_nearest();
        nearest = bit_cast<float>(warp_min(own));
        const float sum = uniform(warp_sum(bit_cast<float>(own) - nearest));
        limit = min(limit, bit_cast<uint32_t>(fmaf(sum, wanted / (kWarp * kWarp), nearest)));
      }
#pragma unroll 1
      for (int tries = 5;; --tries) {
        const Ball ball = distances.within(limit);
        if (will_do(ball)) return ball;
        if (tries == 0 || room < k) return Ball{0, 0, -1};
        const float ratio = rough_ratio(wanted, max(ball.count, 1));
        const float guess = fmaf(bit_cast<float>(limit) - nearest, ratio, nearest);
        limit = min(bit_cast<uint32_t>(guess), ceiling);
      }
    });
    if (ball.count < 0) return false;
    if (ball.count > 0) chunk.add<kWanted == Wanted::kNearestByIndex>(ball, this->found);
    if (ball.limit < ceiling) this->bound = Entry<T>::after(ball.limit - 1);
    return true;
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
  __device__ bool take(const StagedChunk& chunk) {
    const Ball ball = chunk.within(limit);
    const int added = min(ball.count, this->k - this->found.size);
    if (added > 0) chunk.list<true>(ball.mask, added, this->found);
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
  __device__ bool take(const StagedChunk& chunk) {
    found.size += chunk.within(bound.key + 1).count;
    return true;
  }

  template <bool kListedByIndex>
  __device__ void finish() {}
};

}  // namespace rx
