// What the methods of farthest point sampling share. Each gives a cloud one block.
//
// Taking one sample for each barrier would leave the block waiting most of the time. So each round
// draws up a shortlist of 32 far points, one a lane, and a bound on the distance of all the others.
// Every warp then samples from the shortlist alone, with no barrier, for as long as its farthest
// point beats the bound. Distances only fall, so those are the samples that the whole cloud gives.
#pragma once

#include "cuda/warp.cuh"
#include "kernels.h"

namespace rx {

// A distance's bits as a signed integer. They order as the distances do, with kTaken below all.
template <class T>
using Signed = std::make_signed_t<Key<T>>;
constexpr int kTaken = -1;

__device__ inline int highest_bit(uint32_t bits) { return 31 - __clz(bits); }

// One cloud's part of the arguments.
template <class T>
struct Sampling {
  const T* xyz;
  int size, count, first;
  int64_t* indices;

  __device__ Sampling(const FarthestPointSample<T>& args, int64_t b)
      : xyz(args.points.of(b)),
        size(args.points.length(b)),
        count(min<int64_t>(args.count, size)),
        first(args.first(b)),
        indices(args.indices + b * args.count) {}

  __device__ Vec3<T> point(int i) const { return load_point(xyz, i); }
  __device__ void record(int64_t slot, int index) const {
    if (slot < count) indices[slot] = index;
  }
};

// The whole block writes the first sample, and -1 in the slots past the cloud's length.
template <class T>
__device__ Sampling<T> begin_sampling(const FarthestPointSample<T>& args) {
  const Sampling<T> cloud(args, blockIdx.x);
  for (int64_t slot = cloud.count + threadIdx.x; slot < args.count; slot += blockDim.x)
    cloud.indices[slot] = -1;
  if (threadIdx.x == 0) cloud.record(0, cloud.first);
  return cloud;
}

template <class T>
__device__ Vec3<T> point_from_lane(Vec3<T> point, int lane) {
  return {from_lane(point.x, lane), from_lane(point.y, lane), from_lane(point.z, lane)};
}

}  // namespace rx
