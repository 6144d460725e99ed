// Warp and tensor-core intrinsics, each with a plain form for cards before sm_80.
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

// Tensor cores read only the top 19 bits of a float, so operands are rounded first.
__device__ inline float round_to_tf32(float value) {
#if RX_AMPERE
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
#else
  return value != value ? value : bit_cast<float>((bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu);
#endif
}

// d[16, 8] += a[16, 8] b[8, 8]. With g = lane / 4 and t = lane % 4, a lane holds
// a at (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4); b at (t, g), (t + 4, g); and
// d at (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
__device__ inline void tensor_multiply(float (&d)[4], const float (&a)[4], const float (&b)[2]) {
#if RX_AMPERE
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#else
  const int g = lane_id() / 4, t = lane_id() % 4;
#pragma unroll 1
  for (int k = 0; k < 8; ++k) {
    const float top = from_lane(k < 4 ? a[0] : a[2], 4 * g + k % 4);
    const float bottom = from_lane(k < 4 ? a[1] : a[3], 4 * g + k % 4);
    const float left = from_lane(k < 4 ? b[0] : b[1], 8 * t + k % 4);
    const float right = from_lane(k < 4 ? b[0] : b[1], 8 * t + 4 + k % 4);
    d[0] += top * left, d[1] += top * right, d[2] += bottom * left, d[3] += bottom * right;
  }
#endif
}

// kCount values that load and store in as few instructions as they can.
template <class U, int kCount>
struct alignas(min<std::size_t>(16, kCount * sizeof(U))) Packed {
  U at[kCount];
};

}  // namespace rx
