// Launching kernels on the caller's device and stream. Nothing here waits for the GPU.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/context.h"

namespace rx {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string("riconv_ext: CUDA error: ") + cudaGetErrorString(status));
}

// Our runtime is not torch's, and keeps a current device of its own.
inline cudaStream_t stream_of(const Context& context) {
  check(cudaSetDevice(context.device));
  return static_cast<cudaStream_t>(context.stream);
}

inline int device_attribute(const Context& context, cudaDeviceAttr attribute) {
  int value;
  check(cudaDeviceGetAttribute(&value, attribute, context.device));
  return value;
}

inline int multiprocessors(const Context& context) {
  return device_attribute(context, cudaDevAttrMultiProcessorCount);
}

// Grids have one dimension, the only one that can pass 65,535.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t blocks, int threads,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX)
    throw std::length_error("riconv_ext: the input is too large for one launch");
  cudaLaunchConfig_t config{};
  config.gridDim = unsigned(blocks);
  config.blockDim = threads;
  config.stream = stream_of(context);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

inline void fill_bytes(const Context& context, void* data, int value, int64_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(data, value, bytes, stream_of(context)));
}

__device__ inline int64_t thread_number() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  if (thread_number() < count) body(thread_number());
}

template <class Body>
void for_each(const Context& context, int64_t count, Body body) {
  constexpr int kThreads = 128;
  launch(context, for_each_kernel<Body>, ceil_div(count, kThreads), kThreads, count, body);
}

}  // namespace rx
