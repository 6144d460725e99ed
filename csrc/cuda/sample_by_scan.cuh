// Sampling with one pass over the whole cloud for each sample. It takes any size and dimension and
// needs no tree, so it serves what the other methods cannot, and very few samples.
#pragma once

#include "cuda/sampling.cuh"

namespace rx {

constexpr int kMostScanThreads = kWarp * kWarp;

// Skips clouds of up to `skipped` points. `scratch` has dimensions + 1 numbers for each row.
template <class T>
__global__ __launch_bounds__(kMostScanThreads, 1) void sample_by_scan(FarthestPointSample<T> args,
                                                                      int64_t skipped, T* scratch) {
  const Sampling<T> cloud = begin_sampling(args);
  if (cloud.size <= skipped || cloud.count < 2) return;
  const int64_t dimensions = args.points.dimensions;
  const uint32_t size = cloud.size;

  // A thread's points lie side by side with its neighbours', one axis after another.
  T* distances = scratch + args.points.first(blockIdx.x) * (dimensions + 1);
  T* axes = distances + size;
  for (uint32_t i = threadIdx.x; i < size; i += blockDim.x) {
    distances[i] = infinity<T>();
    for (int64_t c = 0; c < dimensions; ++c) axes[c * size + i] = cloud.xyz[i * dimensions + c];
  }

  __shared__ Farthest<T> of_warps[2][kWarp];  // they take turns, which saves a second barrier
  uint32_t latest = cloud.first;
  for (int slot = 1; slot < cloud.count; ++slot) {
    const T* sample = cloud.xyz + latest * dimensions;
    Farthest<T> mine = Farthest<T>::none();
    const auto update = [&](auto distance_to) {
#pragma unroll 2
      for (uint32_t i = threadIdx.x; i < size; i += blockDim.x) {
        const T distance = std::fmin(i == latest ? kTaken : distances[i], distance_to(axes + i));
        distances[i] = distance;
        if (bit_cast<Signed<T>>(distance) > mine.distance) mine = Farthest<T>::of(distance, i);
      }
    };
    if (dimensions == 3) {
      update([size, to = load_point(sample, 0)](const T* own) {
        return squared_distance(Vec3<T>{own[0], own[size], own[2 * size]}, to);
      });
    } else {
      update([&](const T* own) {
        return sum_of_squares<T>(dimensions, [&](int64_t c) { return own[c * size] - sample[c]; });
      });
    }
    Farthest<T>* found = of_warps[slot % 2];
    mine = mine.across_warp();
    if (lane_id() == 0) found[warp_id()] = mine;
    __syncthreads();
    const bool has_warp = lane_id() < int(blockDim.x / kWarp);
    latest = (has_warp ? found[lane_id()] : Farthest<T>::none()).across_warp().index;
    if (threadIdx.x == 0) cloud.record(slot, latest);
  }
}

}  // namespace rx
