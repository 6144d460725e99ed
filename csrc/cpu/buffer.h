// Working memory for the CPU kernels, laid out for vector loads.
#pragma once

#include <memory>

#include "common/cloud.h"
#include "common/pages.h"
#include "cpu/simd.h"

namespace rx {

// Uninitialised, aligned memory, with room past the end for the last vectors of a loop.
template <class U>
class Buffer {
 public:
  static constexpr int kSlack = 64;

  // Aligned by hand, since the allocator's own aligned path is several times slower.
  explicit Buffer(int64_t size) : room_(new char[(size + kSlack) * sizeof(U) + kAlignment]) {
    const auto start = reinterpret_cast<std::uintptr_t>(room_.get());
    data_ = reinterpret_cast<U*>(room_.get() + -start % kAlignment);
    prefer_huge_pages(start, size * sizeof(U));
  }
  U* get() const { return data_; }
  U& operator[](int64_t i) const { return data_[i]; }

 private:
  static constexpr int kAlignment = 64;
  std::unique_ptr<char[]> room_;
  U* data_;
};

// Points with each coordinate in an array of its own.
template <class T>
class Columns {
 public:
  // The stride staggers the arrays, which at a power of two would share cache sets.
  explicit Columns(int64_t size) : stride_(round_up(size, 64) + 80), data_(3 * stride_) {}

  // A cloud's real points, followed by `filler` up to a multiple of `multiple`.
  Columns(const Cloud<T>& cloud, int64_t b, int multiple, T filler)
      : Columns(round_up(cloud.length(b), multiple)) {
    const int64_t length = cloud.length(b);
    const T* const xyz = cloud.of(b);
    for (int64_t i = 0; i < length; ++i) set(i, load_point(xyz, i));
    for (int64_t i = length; i < round_up(length, multiple); ++i) set(i, {filler, filler, filler});
  }

  // A copy that a hot loop can keep in registers.
  struct View {
    const T *x, *y, *z;

    RX_HOST_DEVICE View from(int64_t i) const { return {x + i, y + i, z + i}; }
    RX_HOST_DEVICE Vec3<T> point(int64_t i) const { return {x[i], y[i], z[i]}; }
    RX_HOST_DEVICE Vec3<Vec<T>> points(int64_t i) const {
      return {load(x + i), load(y + i), load(z + i)};
    }
  };

  T* axis(int a) const { return data_.get() + a * stride_; }
  View view() const { return {axis(0), axis(1), axis(2)}; }
  void set(int64_t i, Vec3<T> p) const {
    axis(0)[i] = p.x;
    axis(1)[i] = p.y;
    axis(2)[i] = p.z;
  }

 private:
  int64_t stride_;
  Buffer<T> data_;
};

}  // namespace rx
