// What every kernel is told about its caller.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define RX_HOST_DEVICE __host__ __device__ __forceinline__
#define RX_LAMBDA [=] __host__ __device__
#else
#define RX_HOST_DEVICE inline __attribute__((always_inline))
#define RX_LAMBDA [=]
#endif

namespace rx {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

struct Context {
  int threads;         // CPU threads that this call may use
  int device;          // CUDA device ordinal, already current
  void* stream;        // the caller's cudaStream_t
  bool deterministic;  // the same bits on every run, even where that costs time
  void* (*allocate)(void* owner, std::size_t bytes);
  void (*all_reduce)(void* owner, void* sums);
  void* owner;

  // Uninitialised memory from torch's allocator, valid for the work that this call queues.
  // Each request is a call into Python, so make few, and only from the calling thread.
  template <class U>
  U* scratch(int64_t count) const {
    return static_cast<U*>(allocate(owner, count * sizeof(U)));
  }

  // Whether a batch norm spans several processes.
  bool has_ranks() const { return all_reduce; }
  // If so, sums a whole piece of scratch over them, in order with the work that is queued.
  void sum_over_ranks(void* doubles) const {
    if (all_reduce) all_reduce(owner, doubles);
  }
};

template <class U>
RX_HOST_DEVICE constexpr U min(U a, U b) {
  return b < a ? b : a;
}

template <class U>
RX_HOST_DEVICE constexpr U max(U a, U b) {
  return b > a ? b : a;
}

RX_HOST_DEVICE constexpr int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return max(low, min(value, high));
}

RX_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

RX_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// How many of item b's `size` rows are real.
RX_HOST_DEVICE int64_t valid_length(const int64_t* lengths, int64_t b, int64_t size) {
  return lengths ? clamp(lengths[b], 0, size) : size;
}

}  // namespace rx
