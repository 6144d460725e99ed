// Working memory for the CPU kernels, laid out for vector loads.
#pragma once

#include <memory>
#include <new>

#include "common/cloud.h"
#include "common/pages.h"
#include "cpu/simd.h"

namespace rx {

// Uninitialised, aligned memory, with room past the end for the last vectors of a loop.
template <class U>
class Buffer {
 public:
  static constexpr int kSlack = 64;

  explicit Buffer(int64_t size)
      : data_(static_cast<U*>(operator new((size + kSlack) * sizeof(U), kAlignment))) {
    prefer_huge_pages(reinterpret_cast<std::uintptr_t>(get()), size * sizeof(U));
  }
  U* get() const { return data_.get(); }
  U& operator[](int64_t i) const { return data_.get()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(U* data) const { operator delete(data, kAlignment); }
  };
  std::unique_ptr<U, Free> data_;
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
