// What the methods of farthest point sampling share. Each gives a cloud one block.
//
// Taking one sample for each barrier would leave the block waiting most of the time. So each round
// draws up a shortlist of 32 far points, one a lane, and a bound on the distance of all the others.
// Every warp then samples from the shortlist alone, with no barrier, for as long as its farthest
// point beats the bound. Distances only fall, so those are the samples that the whole cloud gives.
#pragma once

#include "cuda/clouds.cuh"
#include "cuda/tree.cuh"
#include "kernels.h"

namespace rx {

// A distance's bits as a signed integer. They order as the distances do, with kTaken below all.
template <class T>
using Signed = std::make_signed_t<Key<T>>;
constexpr int kTaken = -1;

__device__ inline int highest_bit(uint32_t bits) { return 31 - __clz(bits); }

// The farthest of some points, and the largest distance among the rest.
template <class T>
struct alignas(16) Farthest {
  Signed<T> distance, runner_up;
  uint32_t index;

  static __device__ Farthest of(T distance, uint32_t index) {
    return {bit_cast<Signed<T>>(distance), bit_cast<Signed<T>>(T(kTaken)), index};
  }
  static __device__ Farthest none() { return of(kTaken, kNoIndex); }
  __device__ void include(const Farthest& o) {
    runner_up = max(max(runner_up, o.runner_up), min(distance, o.distance));
    if (o.distance > distance || (o.distance == distance && o.index < index)) index = o.index;
    distance = max(distance, o.distance);
  }
  __device__ Farthest across_warp() const {
    const Signed<T> top = warp_max(distance);
    const uint32_t argmax = warp_min(distance == top ? index : kNoIndex);
    return {top, warp_max(index == argmax ? runner_up : distance), argmax};
  }
  // Whether a sample could change any of these points, which lie in `box`.
  __device__ bool is_changed_by(const IndexedPoint<T>& sample, const Box<T>& box) const {
    const T gap = squared_distance(box, Box<T>{sample.point, sample.point});
    return (gap < bit_cast<T>(distance)) | (index == sample.index);
  }
};

// One cloud's part of the arguments.
template <class T>
struct Sampling {
  const T* xyz;
  int size, count, first, base;
  int64_t* indices;

  __device__ Sampling(const FarthestPointSample<T>& args, int64_t b)
      : xyz(args.points.row(b, 0)),
        size(args.points.length(b)),
        count(min<int64_t>(args.slot_count(b), size)),
        first(args.first(b)),
        base(args.points.base(b)),
        indices(args.indices + args.first_slot(b)) {}

  __device__ Vec3<T> point(int i) const { return load_point(xyz, i); }
  __device__ void record(int64_t slot, int index) const {
    if (slot < count) indices[slot] = base + index;
  }
};

// The whole block writes the first sample, and -1 in the slots past the cloud's length.
template <class T>
__device__ Sampling<T> begin_sampling(const FarthestPointSample<T>& args) {
  const Sampling<T> cloud(args, blockIdx.x);
  if (threadIdx.x == 0) require_sound(args.points, blockIdx.x, args.batch);
  const int64_t slots = args.slot_count(blockIdx.x);
  for (int64_t slot = cloud.count + threadIdx.x; slot < slots; slot += blockDim.x)
    cloud.indices[slot] = -1;
  if (threadIdx.x == 0) cloud.record(0, cloud.first);
  return cloud;
}

}  // namespace rx
