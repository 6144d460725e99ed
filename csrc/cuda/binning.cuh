// A warp's neighbours as RIConv sees them: in slots ordered by bin, each with its features.
#pragma once

#include "common/neighborhood.h"
#include "cuda/search.cuh"

namespace rx {

// Takes the Candidates of Wanted::kNearestByIndex, and keeps each slot's index in place of a key.
template <class T, class PointOf>
class BinnedNeighbors {
 public:
  // `inward` is as describe_neighborhood takes it. Calls end_bin(s, the slots up to and in bin s)
  // on the whole warp, for each bin in turn.
  template <class EndBin>
  __device__ BinnedNeighbors(Vec3<T> query, const Candidates<T>& found, PointOf point_of,
                             Vec3<T> inward, int bins, EndBin end_bin)
      : query(query), found(found), point_of(point_of) {
    Neighbor held[kHeld] = {};
    BinScale scale{0, 0, T(bins - 1)};
    if (found.size > 0) {
#pragma unroll
      for (int r = 0; r < kHeld; ++r)
        if (r == 0 || r * kWarp < found.size) held[r] = read(r * kWarp);
      describe(held, inward);
      if (bins > 1 && is_sound) scale = measure(held, bins);
    }
    int taken = 0;
    const auto bin_of = [&](const Neighbor& neighbor) {
      const T along = dot(neighbor.offset, shape.axis);
      return neighbor.is_real ? int(bin_position(along, scale.low, scale.per_length, scale.last))
                              : -1;
    };
#pragma unroll 1
    for (int s = 0; s < bins; ++s) {
      for_each(held, [&](const Neighbor& neighbor) {
        const bool is_in = bin_of(neighbor) == s;
        const uint32_t votes = ballot(is_in);
        if (is_in) found.keys[taken + votes_before(votes)] = neighbor.index;
        taken += __popc(votes);
      });
      end_bin(s, taken);
    }
    warp_sync();
  }

  // These two take a slot below found.size, and need not be called on the whole warp.
  __device__ uint32_t index_at(int slot) const { return found.keys[slot]; }
  // Writes kPaperFeatures values, or with a `frame` and the cloud's `center`, kPrincipalFeatures.
  __device__ void features_at(int slot, const T* center, const T* frame, T* values) const {
    const Vec3<T> offset = point_of(index_at(slot)) - query;
    paper_features(offset, shape, values);
#pragma unroll
    for (int f = 0; f < kPaperFeatures; ++f) values[f] = is_sound ? values[f] : not_a_number<T>();
    if (!frame) return;
    const Vec3<T> axes[3] = {load_point(frame, 0), load_point(frame, 1), load_point(frame, 2)};
    principal_features(offset, shape, query - load_point(center, 0), axes, values);
#pragma unroll
    for (int f = kPaperFeatures; f < kPrincipalFeatures; ++f)
      values[f] = is_sound ? values[f] : not_a_number<T>();
  }

 private:
  static constexpr int kHeld = 2;  // neighbours a lane that stay in registers

  struct Neighbor {
    Vec3<T> offset;  // from the query
    uint32_t index;
    bool is_real;  // or else it repeats the last
  };
  struct BinScale {
    T low, per_length, last;
  };

  __device__ Neighbor read(int first) const {
    const uint32_t index = found.indices[min(first + lane_id(), found.size - 1)];
    return {point_of(index) - query, index, first + lane_id() < found.size};
  }

  template <class Use>
  __device__ void for_each(const Neighbor (&held)[kHeld], Use use) const {
    use(held[0]);
    if (found.size <= kWarp) return;
    use(held[1]);
#pragma unroll 1
    for (int first = kHeld * kWarp; first < found.size; first += kWarp) use(read(first));
  }

  __device__ void describe(const Neighbor (&held)[kHeld], Vec3<T> inward) {
    Vec3<T> sum{};
    Entry<T> farthest = Entry<T>::last();  // by the key's complement
    for_each(held, [&](const Neighbor& neighbor) {
      if (neighbor.is_real) sum = sum + neighbor.offset;
      const Key<T> key = distance_key(dot(neighbor.offset, neighbor.offset));
      farthest = min(farthest, Entry<T>{neighbor.index, ~key});
    });
    sum = {warp_sum(sum.x), warp_sum(sum.y), warp_sum(sum.z)};
    shape = describe_neighborhood(sum * (T(1) / found.size),
                                  point_of(warp_argmin(farthest).index) - query, inward);
    is_sound = ballot(is_finite(shape));  // a vote, so that the compiler knows that lanes agree
  }

  __device__ BinScale measure(const Neighbor (&held)[kHeld], int bins) const {
    T low = infinity<T>(), high = -low;
    for_each(held, [&](const Neighbor& neighbor) {
      low = std::fmin(low, dot(neighbor.offset, shape.axis));
      high = std::fmax(high, dot(neighbor.offset, shape.axis));
    });
    low = warp_least(low);
    high = -warp_least(-high);
    return {low, bins_per_length(low, high, shape.negligible, bins), T(bins - 1)};
  }

  Vec3<T> query;
  Candidates<T> found;
  PointOf point_of;
  Neighborhood<T> shape{};
  bool is_sound = false;
};

}  // namespace rx
