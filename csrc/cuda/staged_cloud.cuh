// Searching a float cloud that a block has copied to shared memory, 1,024 points at a time.
//
// A warp holds the distances in registers, and guesses a radius that admits a little over k points.
// The signs of the distances less that radius make a mask in each lane, and only its points are
// listed.
#pragma once

#include "cuda/candidates.cuh"

namespace rx {

// Bit j of lane i's word becomes bit i of lane j's.
__device__ inline uint32_t warp_transpose(uint32_t word) {
  uint32_t low_halves = 0x0000ffff;
#pragma unroll
  for (int step = kWarp / 2; step; step /= 2) {
    const bool is_upper = lane_id() & step;
    const uint32_t other = from_partner(word, step), kept = is_upper ? ~low_halves : low_halves;
    const int turn = is_upper ? kWarp - step : step;
    word = (word & kept) | ((other << turn | other >> (kWarp - turn)) & ~kept);
    low_halves ^= low_halves << step / 2;
  }
  return word;
}

struct StagedCloud {
  static constexpr int kCapacity = 2048;
  static constexpr int kEach = 32, kChunk = kEach * kWarp;  // what a warp holds
  static constexpr int kStep = 8 * kWarp;                   // work stops at a multiple of this

  alignas(16) float coordinates[3][kCapacity];

  // A lane has every 32nd point, so that points which are near in the file are spread over the
  // lanes, and reads four at once.
  static __device__ uint32_t place_of(uint32_t i) {
    return (i & (kCapacity - 4 * kWarp)) | i % kWarp * 4 | i / kWarp % 4;
  }
  __device__ Vec3<float> point(uint32_t i) const {
    const uint32_t at = place_of(i);
    return {coordinates[0][at], coordinates[1][at], coordinates[2][at]};
  }

  // Between two barriers, the whole block copies the points from `first`, a multiple of kCapacity.
  // Those that are not finite go to infinity, like the padding, so no distance from a finite query
  // is NaN.
  __device__ void load(const float* xyz, uint32_t first, uint32_t size) {
    const uint32_t count = min<uint32_t>(size - first, kCapacity);
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < (count + kStep - 1) / kStep * kStep; i += blockDim.x) {
      const Vec3<float> far{infinity<float>(), 0, 0};
      const Vec3<float> p = i < count ? load_point(xyz, first + i) : far;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis)
        coordinates[axis][place_of(i)] = is_finite(p) ? p[axis] : far[axis];
    }
  }
};

// A finite query's distances to `count` staged points, from point `first`.
class StagedChunk {
 public:
  __device__ StagedChunk(const StagedCloud& cloud, uint32_t first, int count, Vec3<float> query)
      : cloud(cloud), first(first), count(count), query(query) {
    const auto four = [&](int axis, int j) {
      const float* own = cloud.coordinates[axis] + first % StagedCloud::kCapacity + 4 * lane_id();
      return *reinterpret_cast<const Packed<float, 4>*>(own + j * kWarp);
    };
    const auto measure_step = [&](int start) {
#pragma unroll
      for (int j = start; j < start + kStepEach; j += 4) {
        const Packed<float, 4> x = four(0, j), y = four(1, j), z = four(2, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          distances[j + i] = squared_distance(Vec3<float>{x.at[i], y.at[i], z.at[i]}, query);
          nearest = fminf(nearest, distances[j + i]);
        }
      }
    };
#pragma unroll
    for (int start = 0; start < kEach; start += kStepEach) {
      if (has_step(start)) {
        measure_step(start);
        continue;
      }
      // These are never read. Left unset, their registers would count as in use all the time.
#pragma unroll
      for (int j = start; j < start + kStepEach; ++j) distances[j] = 0;
    }
  }

  // Bit j says that this lane's j-th point is nearer than `limit`, a key up to infinity's.
  __device__ uint32_t mask_within(uint32_t limit) const {
    uint32_t mask = 0;
#pragma unroll
    for (int start = kEach - kStepEach; start >= 0; start -= kStepEach) {
      if (!has_step(start)) continue;
#pragma unroll
      for (int j = start + kStepEach - 1; j >= start; --j)
        mask = mask << 1 | top_bit(bit_cast<uint32_t>(distances[j]) - limit);
    }
    return mask;
  }

  // Adds all the points that can matter, unless ties or distances that are not finite are in the
  // way, or the list has no room.
  template <bool kInIndexOrder, bool kIsFirst>
  __device__ bool add_nearest(Nearest<float>& best) const {
    constexpr uint32_t kInfinite = 0x7f800000;
    const int k = best.k, room = best.room - best.found.size;
    const uint32_t ceiling = min(best.bound.key + 1, kInfinite);
    const bool is_bounded = best.bound.key < kInfinite;
    const float wanted = fminf(1.2f * k + 4, 0.5f * (k + room));
    // On a surface the count grows as the squared radius, and a lane's nearest is about the 32nd.
    float guess = infinity<float>();
    if (kIsFirst && count > max(k + k / 2, kWarp))
      guess = uniform(warp_sum(nearest)) * wanted * (1.f / (kWarp * kWarp));
    uint32_t low = 0, high = ceiling + 1;  // too few are nearer than `low`, too many than `high`
#pragma unroll 1
    for (int round = 0; round < (room >= k ? 8 : 1) && high - low > 1; ++round) {
      uint32_t limit = min(bit_cast<uint32_t>(guess), ceiling);
      if (limit <= low || limit >= high) limit = low + (high - low) / 2;
      const uint32_t mask = mask_within(limit);
      const int within = warp_sum(__popc(mask));
      const bool is_enough = within >= k || (limit == ceiling && (is_bounded || within == count));
      if (is_enough && within <= room) {
        const int before = best.found.size;
        if (within > 0) list<kInIndexOrder>(mask, within, best.found);
        measure(best.found, before);
        if (within >= k) best.bound = min(best.bound, Entry<float>::after(limit - 1));
        return true;
      }
      if (within > room)
        high = limit;
      else
        low = limit;
      guess = bit_cast<float>(limit) * rough_ratio(wanted, max(within, 1));
    }
    return false;
  }

  // Adds the indices of the first `added` of a mask's points.
  template <bool kInIndexOrder>
  __device__ void list(uint32_t mask, int added, Candidates<float>& found) const {
    if (kInIndexOrder) mask = warp_transpose(mask);
    const uint32_t own = first + lane_id() * (kInIndexOrder ? kWarp : 1);
    const int mine = __popc(mask), end = found.size + added;
    int at = found.size + warp_sum_before(mine);
    if (at >= end) mask = 0;
    at += mine;
#pragma unroll 1
    while (mask) {
      const int bit = kWarp - 1 - __clz(mask);
      if (--at < end) found.indices[at] = own + bit * (kInIndexOrder ? 1 : kWarp);
      mask ^= 1u << bit;
    }
    warp_sync();
    found.size = end;
  }

 private:
  static constexpr int kEach = StagedCloud::kEach, kStepEach = StagedCloud::kStep / kWarp;

  // Writes the keys from entry `start` on.
  __device__ void measure(const Candidates<float>& found, int start) const {
#pragma unroll 1
    for (; start < found.size; start += kWarp)
      if (const int j = start + lane_id(); j < found.size)
        found.keys[j] = bit_cast<uint32_t>(squared_distance(cloud.point(found.indices[j]), query));
  }

  __device__ bool has_step(int start) const { return start == 0 || start * kWarp < count; }

  const StagedCloud& cloud;
  uint32_t first;
  int count;
  Vec3<float> query;
  float distances[kEach], nearest = infinity<float>();
};

}  // namespace rx
