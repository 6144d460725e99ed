// On a GPU, the team that portable/README.md describes is a warp.
#pragma once

#include "cuda/warp.cuh"

// Portable bodies are compiled for the host too, where they never run.
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
#define RX_ON_DEVICE(value, on_host) on_host
#else
#define RX_ON_DEVICE(value, on_host) value
#endif

namespace rx {

// Each kCount neighbouring lanes are a team. The whole warp makes every call together.
template <int kCount>
struct Lanes {
  static constexpr int kSize = kCount;
  RX_HOST_DEVICE int rank() const { return RX_ON_DEVICE(threadIdx.x % kSize, 0); }
  template <class U>
  RX_HOST_DEVICE U sum(U value) const {
#pragma unroll
    for (int step = kSize / 2; step; step /= 2) value += RX_ON_DEVICE(from_partner(value, step), 0);
    return value;
  }
  RX_HOST_DEVICE void sync() const { RX_ON_DEVICE(warp_sync(), ); }
};

using Team = Lanes<kWarp>;

}  // namespace rx
