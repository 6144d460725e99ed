// Sampling a small cloud, whose points and distances stay in registers.
//
// Points are dealt to the lanes in turn, and each lane's farthest, over all warps, is shortlisted.
// A point's distance and index share one integer, so a sample costs a single warp reduction, and
// the updates of the thread's own points fill its latency.
#pragma once

#include "cuda/sampling.cuh"

namespace rx {

// A point of three dimensions, or of up to kWidth with zeros for the rest.
template <class T, int kWidth>
struct HeldPoint {
  T at[kWidth];

  static __device__ HeldPoint load(const T* rows, int dimensions, int index) {
    if (kWidth == 3) dimensions = 3;
    HeldPoint point;
#pragma unroll
    for (int c = 0; c < kWidth; ++c)
      point.at[c] = c < dimensions ? rows[index * dimensions + c] : 0;
    return point;
  }
  __device__ HeldPoint of_lane(int lane) const {
    HeldPoint point;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) point.at[c] = from_lane(at[c], lane);
    return point;
  }
  __device__ T distance(const HeldPoint& o) const {
    if constexpr (kWidth == 3)
      return squared_distance(load_point(at, 0), load_point(o.at, 0));
    else
      return sum_of_squares<T>(kWidth, [&](int64_t c) { return at[c] - o.at[c]; });
  }
};

// Packs a distance and an index into a key, which is larger for the point that is sampled first.
// Only distances in a window below the largest fit. Those under it get keys up to `index_mask`.
template <class T>
struct KeyWindow {
  int index_bits;
  Key<T> index_mask;
  Signed<T> floor;

  __device__ explicit KeyWindow(int size)
      : index_bits(highest_bit(size - 1) + 1), index_mask((Key<T>{1} << index_bits) - 1) {
    set_top(bit_cast<Signed<T>>(infinity<T>()));
  }
  __device__ void set_top(Signed<T> top) { floor = top - Signed<T>(~Key<T>{0} >> index_bits); }
  __device__ Key<T> key(T distance, int index) const {
    // Written so that the caller's constants fold, and one multiply-add is left.
    const Key<T> step = index_mask + 1, offset = index_mask - index - floor * step;
    return max(bit_cast<Signed<T>>(distance), floor) * step + offset;
  }
  __device__ bool holds(Key<T> key) const { return key > index_mask; }
  __device__ Signed<T> distance_bits(Key<T> key) const { return floor + (key >> index_bits); }
  __device__ int index(Key<T> key) const { return ~key & index_mask; }
};

template <class T>
struct TopTwo {
  Key<T> first, second;

  __device__ void include(Key<T> key) {
    second = max(second, min(first, key));
    first = max(first, key);
  }
};

// Merges each lane's two largest keys across the warps, with one barrier. Three buffers take turns
// at being filled, read and cleared.
template <class T>
class LaneMerger {
 public:
  using Atomic = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  using Buffers = Atomic[3][2][kWarp];

  __device__ explicit LaneMerger(Buffers& buffers) : buffers(buffers) {
    clear(0);
    clear(1);
    __syncthreads();
  }

  __device__ TopTwo<T> merge(TopTwo<T> mine) {
    Atomic& first = buffers[current][0][lane_id()];
    Atomic& second = buffers[current][1][lane_id()];
    const Key<T> loser = min<Key<T>>(atomicMax(&first, Atomic{mine.first}), mine.first);
    atomicMax(&second, Atomic{max(loser, mine.second)});
    __syncthreads();
    const TopTwo<T> merged{first, second};
    clear(current == 0 ? 2 : current - 1);
    current = current == 2 ? 0 : current + 1;
    return merged;
  }

 private:
  __device__ void clear(int buffer) {
    if (warp_id() == 0) buffers[buffer][0][lane_id()] = buffers[buffer][1][lane_id()] = 0;
  }

  Buffers& buffers;
  int current = 0;
};

constexpr int kMostRegisterWarps = 16;

// Skips a cloud that is too large for the block, and sends home the warps that a small one leaves
// idle. Asking for one block a multiprocessor stops ptxas from saving registers at the cost of
// stalls.
template <class T, int kEach, int kWidth = 3>
__global__ __launch_bounds__(kMostRegisterWarps* kWarp,
                             1) void sample_in_registers(FarthestPointSample<T> args) {
  const Sampling<T> cloud = begin_sampling(args);
  // Indices run against the lanes, so that a key's low bits name its lane.
  const int lowest = warp_id() * kWarp * kEach + (kWarp - 1 - lane_id());
  if (cloud.count < 2 || cloud.size > int(blockDim.x) * kEach) return;
  if (uniform(warp_id()) * kWarp * kEach >= cloud.size) return;

  using Point = HeldPoint<T, kWidth>;
  const auto load = [&](int index) {
    return Point::load(cloud.xyz, args.points.dimensions, min(index, cloud.size - 1));
  };
  Point points[kEach];
  T distances[kEach];
  const auto update = [&](Point sample) {
#pragma unroll
    for (int j = 0; j < kEach; ++j)  // fmin drops a NaN
      distances[j] = std::fmin(distances[j], points[j].distance(sample));
  };
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    const int index = lowest + j * kWarp;
    points[j] = load(index);
    distances[j] = index < cloud.size && index != cloud.first ? infinity<T>() : kTaken;
  }
  update(load(cloud.first));

  __shared__ typename LaneMerger<T>::Buffers buffers;
  LaneMerger<T> merger(buffers);
  KeyWindow<T> window(round_up(cloud.size, kEach * kWarp));
  for (int taken = 1; taken < cloud.count;) {
    TopTwo<T> top{};
#pragma unroll
    for (int j = 0; j < kEach; ++j) top.include(window.key(distances[j], lowest + j * kWarp));
    top = merger.merge(top);
    Key<T> key = top.first;
    const int index = window.index(key);
    const Point point = load(index);
    Key<T> best = warp_max(key);
    const Key<T> bound = warp_max(max(top.second, window.index_mask));
    if (!window.holds(best)) {  // early on, distances fall by more than the window's height
      T most = 0;
#pragma unroll
      for (int j = 0; j < kEach; ++j) most = std::fmax(most, distances[j]);
      window.set_top(warp_max(merger.merge({bit_cast<Key<T>>(most), 0}).first));
      continue;
    }

    T distance = window.holds(key) ? bit_cast<T>(window.distance_bits(key)) : kTaken;
    int slot = 0;
    const auto take_best = [&] {
      const Point sample = point.of_lane(best % kWarp);
      if (key == best && best > bound) {
        slot = taken;
        distance = kTaken;
      }
      taken += best > bound;
      distance = std::fmin(distance, point.distance(sample));
      key = window.key(distance, index);
      return sample;
    };
    // The reduction opens the loop, or ptxas would move it behind the update.
    for (Point sample = take_best(); best > bound; sample = take_best()) {
      best = warp_max(key);
      update(sample);
    }

    if (slot && warp_id() == 0) cloud.record(slot, index);
    const int own = slot ? index - lowest : -1;
#pragma unroll
    for (int j = 0; j < kEach; ++j) distances[j] = own == j * kWarp ? kTaken : distances[j];
    window.set_top(window.distance_bits(bound));
  }
}

}  // namespace rx
