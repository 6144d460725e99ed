// As much of CUDA as the kernels use, over scheduler.h. It plays a small sm_80 card.
#pragma once

#include <cmath>
#include <cstring>
#include <utility>

#include "scheduler.h"

#define __host__
#define __device__
#define __global__
#define __shared__ static  // one block runs at a time
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

struct alignas(16) float4 {
  float x, y, z, w;
};

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrComputeCapabilityMajor };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "the kernel trapped"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 2 : 8;
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t) {
  std::memset(data, value, bytes);
  ++emulated_launches;
  return cudaSuccess;
}

inline bool trapped = false;
inline void __trap() { trapped = true; }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  emulator::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
  return std::exchange(trapped, false) ? cudaErrorLaunchFailure : cudaSuccess;
}

inline void __syncthreads() { emulator::meet(emulator::Wait::kBlockBarrier); }
inline void __syncwarp() { emulator::meet(emulator::Wait::kWarpBarrier); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = emulator::meet(emulator::Wait::kBallot, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

template <class U>
U __shfl_sync(unsigned, U value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, emulator::meet(emulator::Wait::kShuffle, bits) + lane % 32, sizeof value);
  return value;
}

template <class U>
U __shfl_xor_sync(unsigned mask, U value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

template <class U>
U __shfl_up_sync(unsigned mask, U value, int step) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= step ? lane - step : lane);
}

template <class U>
U atomicAdd(U* to, U value) {
  return std::exchange(*to, *to + value);
}

template <class U>
U atomicCAS(U* to, U expected, U desired) {
  return std::exchange(*to, *to == expected ? desired : *to);
}

template <class U>
U atomicMin(U* to, U value) {
  return std::exchange(*to, value < *to ? value : *to);
}

template <class U>
U atomicMax(U* to, U value) {
  return std::exchange(*to, value > *to ? value : *to);
}
