// The one CUB call that the kernels make, by the standard library.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <class U>
struct DoubleBuffer {
  U *current, *alternate;

  DoubleBuffer(U* current, U* alternate) : current(current), alternate(alternate) {}
  U* Current() const { return current; }
  U* Alternate() const { return alternate; }
};

struct DeviceRadixSort {
  template <class Value>
  static cudaError_t SortPairs(void* room, std::size_t& bytes, DoubleBuffer<uint64_t>& keys,
                               DoubleBuffer<Value>& values, int64_t count, int begin_bit,
                               int end_bit, cudaStream_t) {
    bytes = 1;
    if (!room) return cudaSuccess;
    const auto digits = [&](int64_t i) {
      return keys.current[i] << (64 - end_bit) >> (64 - end_bit + begin_bit);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return digits(a) < digits(b); });
    for (int64_t i = 0; i < count; ++i) {
      keys.alternate[i] = keys.current[order[i]];
      values.alternate[i] = values.current[order[i]];
    }
    std::swap(keys.current, keys.alternate);
    std::swap(values.current, values.alternate);
    return cudaSuccess;
  }
};

}  // namespace cub
