// Points and distances. S is a scalar, or on the CPU a vector of scalars.
// Every device computes a distance with these operations in this order, so all agree to the bit.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/context.h"

namespace rx {

// The operations that have no operator. cpu/simd.h specialises this for its vectors.
template <class S>
struct Math {
  static RX_HOST_DEVICE S fma(S a, S b, S c) { return std::fma(a, b, c); }
  static RX_HOST_DEVICE S sqrt(S a) { return std::sqrt(a); }
};

template <class T>
RX_HOST_DEVICE T infinity() {
  return T(INFINITY);
}

template <class T>
RX_HOST_DEVICE T not_a_number() {
  return T(NAN);
}

template <class S>
RX_HOST_DEVICE S abs(S a) {
  return a < 0 ? -a : a;
}

// With its arguments in this order, a NaN stays.
template <class S>
RX_HOST_DEVICE S relu(S a) {
  return max(a, S{});
}

template <class T>
RX_HOST_DEVICE bool is_finite(T a) {
  return a - a == 0;
}

template <class S>
struct Vec3 {
  S x, y, z;

  RX_HOST_DEVICE Vec3 operator+(const Vec3& o) const { return {x + o.x, y + o.y, z + o.z}; }
  RX_HOST_DEVICE Vec3 operator-(const Vec3& o) const { return {x - o.x, y - o.y, z - o.z}; }
  RX_HOST_DEVICE Vec3 operator*(S s) const { return {x * s, y * s, z * s}; }
  RX_HOST_DEVICE S operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
};

template <class T>
RX_HOST_DEVICE Vec3<T> load_point(const T* xyz, int64_t i) {
  return {xyz[3 * i], xyz[3 * i + 1], xyz[3 * i + 2]};
}

template <class T>
RX_HOST_DEVICE void store_point(T* xyz, int64_t i, Vec3<T> p) {
  xyz[3 * i] = p.x;
  xyz[3 * i + 1] = p.y;
  xyz[3 * i + 2] = p.z;
}

template <class T>
RX_HOST_DEVICE bool is_finite(Vec3<T> p) {
  return (p.x - p.x) + (p.y - p.y) + (p.z - p.z) == 0;
}

template <class S>
RX_HOST_DEVICE S dot(const Vec3<S>& a, const Vec3<S>& b) {
  return Math<S>::fma(a.z, b.z, Math<S>::fma(a.y, b.y, a.x * b.x));
}

template <class S>
RX_HOST_DEVICE S squared_distance(const Vec3<S>& a, const Vec3<S>& b) {
  const Vec3<S> d = a - b;
  return dot(d, d);
}

constexpr int kPartialSums = 8;

template <class S>
RX_HOST_DEVICE S add_partial_sums(const S (&s)[kPartialSums]) {
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

// Above three dimensions: the sum of difference(c) squared, in partial sums that do not wait for
// each other.
template <class S, class Difference>
RX_HOST_DEVICE S sum_of_squares(int64_t dimensions, Difference difference) {
  S s[kPartialSums] = {};
  int64_t c = 0;
  const auto add = [&](int j) {
    const S d = difference(c + j);
    s[j] = Math<S>::fma(d, d, s[j]);
  };
  for (; c + kPartialSums <= dimensions; c += kPartialSums)
    for (int j = 0; j < kPartialSums; ++j) add(j);
  for (int j = 0; j < kPartialSums; ++j)
    if (c + j < dimensions) add(j);
  return add_partial_sums(s);
}

template <class T>
RX_HOST_DEVICE T squared_distance(const T* a, const T* b, int64_t dimensions) {
  return sum_of_squares<T>(dimensions, [=](int64_t c) { return a[c] - b[c]; });
}

// Axis by axis. A NaN in `b` is dropped.
template <class S>
RX_HOST_DEVICE Vec3<S> each_min(const Vec3<S>& a, const Vec3<S>& b) {
  return {min(a.x, b.x), min(a.y, b.y), min(a.z, b.z)};
}

template <class S>
RX_HOST_DEVICE Vec3<S> each_max(const Vec3<S>& a, const Vec3<S>& b) {
  return {max(a.x, b.x), max(a.y, b.y), max(a.z, b.z)};
}

template <class S>
struct Box {
  Vec3<S> low, high;
};

// The gap between two intervals: 0 where they overlap, and never NaN.
template <class S>
RX_HOST_DEVICE S gap(S low, S high, S other_low, S other_high) {
  return max(max(S{}, low - other_high), other_low - high);
}

// Rounding is monotonic, so this never exceeds the computed squared_distance of a point in one box
// to a point in the other, and skipping by it is exact.
template <class S>
RX_HOST_DEVICE S squared_distance(const Box<S>& a, const Box<S>& b) {
  const Vec3<S> d{gap(a.low.x, a.high.x, b.low.x, b.high.x),
                  gap(a.low.y, a.high.y, b.low.y, b.high.y),
                  gap(a.low.z, a.high.z, b.low.z, b.high.z)};
  return dot(d, d);
}

template <class To, class From>
RX_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A squared distance's bits order as the distance does, with every NaN equal and after infinity.
template <class T>
using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
constexpr Key<T> kNanKey = Key<T>(sizeof(T) == 4 ? 0x7fc00000ull : 0x7ff8000000000000ull);

template <class T>
RX_HOST_DEVICE Key<T> distance_key(T squared) {
  return min(bit_cast<Key<T>>(squared), Key<T>{kNanKey<T>});
}

}  // namespace rx
