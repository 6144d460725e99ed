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
    const int shift = is_upper ? kWarp - step : step;
    word = (word & kept) | ((other << shift | other >> (kWarp - shift)) & ~kept);
    low_halves ^= low_halves << step / 2;
  }
  return word;
}

struct StagedCloud {
  static constexpr int kCapacity = 2048;
  static constexpr int kStep = 8 * kWarp, kChunk = 4 * kStep;  // a warp holds 1, 2 or 4 steps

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
    const uint32_t steps = (count + kStep - 1) / kStep, padded = (steps + (steps % 4 == 3)) * kStep;
    const Vec3<float> far{infinity<float>(), 0, 0};
    const auto read = [&](uint32_t i) { return i < count ? load_point(xyz, first + i) : far; };
    const auto write = [&](uint32_t i, Vec3<float> p) {
#pragma unroll
      for (int axis = 0; axis < 3; ++axis)
        coordinates[axis][place_of(i)] = is_finite(p) ? p[axis] : far[axis];
    };
    // Two points at a time, so that their loads overlap.
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < padded; i += 2 * blockDim.x) {
      const Vec3<float> one = read(i), other = read(i + blockDim.x);
      write(i, one);
      if (i + blockDim.x < padded) write(i + blockDim.x, other);
    }
  }
};

// The points of a chunk that are nearer than `limit`, a key up to infinity's. Bit j of a lane's
// mask stands for its j-th point.
struct Ball {
  uint32_t limit, mask;
  int count;
};

// A finite query's distances to the first kSteps steps of the chunk that starts at point `first`.
template <int kSteps>
struct ChunkDistances {
  static constexpr int kEach = kSteps * StagedCloud::kStep / kWarp;

  float distances[kEach];

  __device__ ChunkDistances(const StagedCloud& cloud, uint32_t first, Vec3<float> query) {
    const auto four = [&](int axis, int j) {
      const float* own = cloud.coordinates[axis] + first % StagedCloud::kCapacity + 4 * lane_id();
      return *reinterpret_cast<const Packed<float, 4>*>(own + j * kWarp);
    };
#pragma unroll
    for (int j = 0; j < kEach; j += 4) {
      const Packed<float, 4> x = four(0, j), y = four(1, j), z = four(2, j);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        distances[j + i] = squared_distance(Vec3<float>{x.at[i], y.at[i], z.at[i]}, query);
    }
  }

  // As an integer, since some cards take the least of three at once.
  __device__ uint32_t lanes_nearest() const {
    uint32_t nearest = ~0u;
#pragma unroll
    for (int j = 0; j < kEach; ++j) nearest = min(nearest, bit_cast<uint32_t>(distances[j]));
    return nearest;
  }

  __device__ Ball within(uint32_t limit) const {
    uint32_t mask = 0;
#pragma unroll
    for (int j = kEach - 1; j >= 0; --j)
      mask = mask << 1 | top_bit(bit_cast<uint32_t>(distances[j]) - limit);
    return {limit, mask, warp_sum(__popc(mask))};
  }
};

// `count` staged points from point `first`, as a finite query sees them.
struct StagedChunk {
  const StagedCloud& cloud;
  uint32_t first, count;
  Vec3<float> query;

  // Returns find(the ChunkDistances).
  template <class Find>
  __device__ Ball measure(Find find) const {
    if (count <= StagedCloud::kStep) return find(ChunkDistances<1>(cloud, first, query));
    if (count <= 2 * StagedCloud::kStep) return find(ChunkDistances<2>(cloud, first, query));
    return find(ChunkDistances<4>(cloud, first, query));
  }
  __device__ Ball within(uint32_t limit) const {
    return measure([&](const auto& distances) { return distances.within(limit); });
  }

  // Adds the indices of the first `added` of a mask's points.
  template <bool kInIndexOrder>
  __device__ void list(uint32_t mask, int added, Candidates<float>& found) const {
    if (kInIndexOrder) mask = warp_transpose(mask);
    const uint32_t own = first + lane_id() * (kInIndexOrder ? kWarp : 1);
    const int mine = __popc(mask), end = found.size + added;
    int at = found.size + warp_sum_before(mine);
    if (kInIndexOrder && at >= end) mask = 0;
    at += mine;
#pragma unroll 1
    while (mask) {
      const int bit = kWarp - 1 - __clz(mask);
      --at;
      if (!kInIndexOrder || at < end) found.indices[at] = own + bit * (kInIndexOrder ? 1 : kWarp);
      mask ^= 1u << bit;
    }
    warp_sync();
    found.size = end;
  }

  // Adds all of a ball's points, with their keys.
  template <bool kInIndexOrder>
  __device__ void add(const Ball& ball, Candidates<float>& found) const {
    const int start = found.size;
    list<kInIndexOrder>(ball.mask, ball.count, found);
#pragma unroll 1
    for (int j = start + lane_id(); j < found.size; j += kWarp)
      found.keys[j] = bit_cast<uint32_t>(squared_distance(cloud.point(found.indices[j]), query));
  }
};

}  // namespace rx
