// A warp's small matrix product from shared memory, on tensor cores (kFast) or exactly.
// Both keep their sums in the tensor cores' layout, so the kernels that use them are written once.
#pragma once

#include "cuda/warp.cuh"

namespace rx {

// Operands are stored through this.
template <bool kFast, class T>
__device__ T operand(T value) {
  if constexpr (kFast)
    return round_to_tf32(value);
  else
    return value;
}

template <class T, bool kFast, int kRows, int kColumns>
struct Product {
  static constexpr int kDown = kRows / 16, kAcross = kColumns / 8;
  T sums[kDown][kAcross][4] = {};

  // Adds a b, where a(i, d) gives an element and b is [kDepth, kStride].
  // With no bank conflicts, a's rows are 4 words past a multiple of 32 apart, and b's 8.
  template <int kDepth, int kStride, class A>
  __device__ void add(A a, const T (*b)[kStride]) {
    const int g = lane_id() / 4, t = lane_id() % 4;
    if constexpr (kFast) {
#pragma unroll
      for (int step = 0; step < kDepth; step += 8) {
        const int d = step + t;
        T right[kAcross][2];
#pragma unroll
        for (int n = 0; n < kAcross; ++n)
          right[n][0] = b[d][8 * n + g], right[n][1] = b[d + 4][8 * n + g];
#pragma unroll
        for (int m = 0; m < kDown; ++m) {
          const int i = 16 * m + g;
          const T left[4] = {a(i, d), a(i + 8, d), a(i, d + 4), a(i + 8, d + 4)};
#pragma unroll
          for (int n = 0; n < kAcross; ++n) tensor_multiply(sums[m][n], left, right[n]);
        }
      }
    } else {
#pragma unroll 4
      for (int d = 0; d < kDepth; ++d) {
        Packed<T, 2> right[kAcross];
#pragma unroll
        for (int n = 0; n < kAcross; ++n)
          right[n] = *reinterpret_cast<const Packed<T, 2>*>(&b[d][8 * n + 2 * t]);
#pragma unroll
        for (int m = 0; m < kDown; ++m) {
          const T left[2] = {a(16 * m + g, d), a(16 * m + g + 8, d)};
#pragma unroll
          for (int n = 0; n < kAcross; ++n)
#pragma unroll
            for (int e = 0; e < 4; ++e)
              sums[m][n][e] = std::fma(left[e / 2], right[n].at[e % 2], sums[m][n][e]);
        }
      }
    }
  }

  // Calls visit(i, j, sum) for this lane's elements.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int m = 0; m < kDown; ++m)
#pragma unroll
      for (int n = 0; n < kAcross; ++n)
#pragma unroll
        for (int e = 0; e < 4; ++e)
          visit(16 * m + lane_id() / 4 + e / 2 * 8, 8 * n + lane_id() % 4 * 2 + e % 2,
                sums[m][n][e]);
  }
};

}  // namespace rx
