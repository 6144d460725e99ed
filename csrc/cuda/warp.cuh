// Warp intrinsics, each with a plain form for cards before sm_80.
// All 32 lanes must make every call together.
#pragma once

#include <cuda_runtime.h>

#include "common/geometry.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define RX_AMPERE 1
#else
#define RX_AMPERE 0
#endif

namespace rx {

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = 0xffffffffu;

__device__ inline int lane_id() { return threadIdx.x % kWarp; }
__device__ inline int warp_id() { return threadIdx.x / kWarp; }
__device__ inline void warp_sync() { __syncwarp(); }
__device__ inline uint32_t ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
__device__ inline int first_lane(uint32_t votes) { return __ffs(votes) - 1; }
__device__ inline int votes_before(uint32_t votes) {
  return __popc(votes & ((1u << lane_id()) - 1));
}

template <class U>
__device__ U from_lane(U value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

template <class U>
__device__ U from_partner(U value, int lane_bits) {
  return __shfl_xor_sync(kAllLanes, value, lane_bits);
}

// Every lane gets the result, to the same bit.
template <class U, class Combine>
__device__ U warp_reduce(U value, Combine combine) {
#pragma unroll
  for (int step = kWarp / 2; step; step /= 2) value = combine(value, from_partner(value, step));
  return value;
}

template <class U>
constexpr bool kReducesInOneStep = std::is_integral_v<U> && sizeof(U) == 4;

template <class U>
__device__ U warp_sum(U value) {
#if RX_AMPERE
  if constexpr (kReducesInOneStep<U>)
    return __reduce_add_sync(kAllLanes, value);
  else
#endif
    return warp_reduce(value, [](U a, U b) { return a + b; });
}

template <class U>
__device__ U warp_min(U value) {
#if RX_AMPERE
  if constexpr (kReducesInOneStep<U>)
    return __reduce_min_sync(kAllLanes, value);
  else
#endif
    return warp_reduce(value, [](U a, U b) { return min(a, b); });
}

template <class U>
__device__ U warp_max(U value) {
#if RX_AMPERE
  if constexpr (kReducesInOneStep<U>)
    return __reduce_max_sync(kAllLanes, value);
  else
#endif
    return warp_reduce(value, [](U a, U b) { return max(a, b); });
}

// The sum over the lanes before this one.
__device__ inline int warp_sum_before(int value) {
  int sum = value;
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const int below = __shfl_up_sync(kAllLanes, sum, step);
    if (lane_id() >= step) sum += below;
  }
  return sum - value;
}

// kCount values that load and store in as few instructions as they can.
template <class U, int kCount>
struct alignas(min<std::size_t>(16, kCount * sizeof(U))) Packed {
  U at[kCount];
};

}  // namespace rx
