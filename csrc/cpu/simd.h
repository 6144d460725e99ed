// The vector type that the CPU kernels are written over. The compiler's flags pick its width.
#pragma once

#include <array>
#include <utility>

#include "common/geometry.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace rx {

#if defined(__AVX512F__)
#define RX_X86(name) _mm512_##name
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
#define RX_X86(name) _mm256_##name
constexpr int kVectorBytes = 32;
#else
#if defined(__x86_64__)
#define RX_X86(name) _mm_##name
#endif
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// The integer as wide as T: an index, or a distance_key, in the lane beside a T.
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
RX_HOST_DEVICE Vec<T> load(const T* from) {
  Vec<T> v;
  memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
RX_HOST_DEVICE void store(T* to, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
RX_HOST_DEVICE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
RX_HOST_DEVICE Vec3<Vec<T>> splat(Vec3<T> p) {
  return {splat(p.x), splat(p.y), splat(p.z)};
}

template <class I>
RX_HOST_DEVICE Vec<I> lane_numbers() {
  static constexpr I kNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

template <class T>
struct VectorMath {
  using V = Vec<T>;
  static RX_HOST_DEVICE V fma(V a, V b, V c) {
#if defined(__FMA__)
    if constexpr (sizeof(T) == 4)
      return RX_X86(fmadd_ps)(a, b, c);
    else
      return RX_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
    if constexpr (sizeof(T) == 4)
      return vfmaq_f32(c, a, b);
    else
      return vfmaq_f64(c, a, b);
#else
    for (int i = 0; i < kLanes<T>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
    return c;
#endif
  }
  static RX_HOST_DEVICE V sqrt(V a) {
    for (int i = 0; i < kLanes<T>; ++i) a[i] = std::sqrt(a[i]);
    return a;
  }
};
template <>
struct Math<Vec<float>> : VectorMath<float> {};
template <>
struct Math<Vec<double>> : VectorMath<double> {};

// For sums whose last bit is free: processors without FMA need not imitate it.
template <class V>
RX_HOST_DEVICE V multiply_add(V a, V b, V c) {
#if defined(__FMA__) || defined(__aarch64__)
  return Math<V>::fma(a, b, c);
#else
  return a * b + c;
#endif
}

#ifdef RX_X86
// Compilers do not reliably find these instructions, though they mean the same, NaN included.
#define RX_EXTREME(name, T, instruction)           \
  template <>                                      \
  RX_HOST_DEVICE Vec<T> name(Vec<T> a, Vec<T> b) { \
    return RX_X86(instruction)(b, a);              \
  }
RX_EXTREME(min, float, min_ps)
RX_EXTREME(min, double, min_pd)
RX_EXTREME(max, float, max_ps)
RX_EXTREME(max, double, max_pd)
#undef RX_EXTREME
#endif

// One bit for each lane where a comparison held.
template <class Mask>
RX_HOST_DEVICE uint32_t bits_of(Mask mask) {
  constexpr int kWidth = sizeof(mask[0]);
#if defined(__AVX512F__)
  if constexpr (kWidth == 4)
    return _mm512_movepi32_mask(__m512i(mask));
  else
    return _mm512_movepi64_mask(__m512i(mask));
#elif defined(RX_X86)
  if constexpr (kWidth == 4)
    return RX_X86(movemask_ps)(Vec<float>(mask));
  else
    return RX_X86(movemask_pd)(Vec<double>(mask));
#else
  uint32_t bits = 0;
  for (int i = 0; i < kVectorBytes / kWidth; ++i) bits |= mask[i] & (1u << i);
  return bits;
#endif
}

RX_HOST_DEVICE uint64_t low_bits(int count) { return (uint64_t{1} << count) - 1; }

// Row `bits` lists the 32-bit words of the lanes whose bit is set, and then the others.
template <int kCount, int kWords>
constexpr auto make_partition_table() {
  std::array<std::array<int32_t, kCount * kWords>, 1 << kCount> table{};
  for (int bits = 0; bits < 1 << kCount; ++bits)
    for (int wanted = 1, at = 0; wanted >= 0; --wanted)
      for (int word = 0; word < kCount * kWords; ++word)
        if ((bits >> (word / kWords) & 1) == wanted) table[bits][at++] = word;
  return table;
}

// Moves the lanes whose bit is set to the front and the others to the back, each in order.
template <class V>
RX_HOST_DEVICE V partition_lanes(V v, uint32_t bits) {
  constexpr int kWords = sizeof(v[0]) / 4, kCount = kVectorBytes / sizeof(v[0]);
#if defined(__AVX512F__)
  const __m512i all = __m512i(v);
  const uint32_t back = ~low_bits(__builtin_popcount(bits));
  if constexpr (kCount == 16)
    return V(_mm512_mask_expand_epi32(_mm512_maskz_compress_epi32(bits, all), back,
                                      _mm512_maskz_compress_epi32(~bits, all)));
  else
    return V(_mm512_mask_expand_epi64(_mm512_maskz_compress_epi64(bits, all), back,
                                      _mm512_maskz_compress_epi64(~bits, all)));
  (void)kWords;
#else
  alignas(64) static constexpr auto kTable = make_partition_table<kCount, kWords>();
#if defined(__AVX2__)
  return V(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(load(kTable[bits].data()))));
#else
  const auto words = Vec<int32_t>(v);
  const auto& from = kTable[bits];
  return V(Vec<int32_t>{words[from[0]], words[from[1]], words[from[2]], words[from[3]]});
#endif
#endif
}

// The same, where only the front matters.
template <class V>
RX_HOST_DEVICE V compress_lanes(V v, uint32_t bits) {
#if defined(__AVX512F__)
  if constexpr (sizeof(v[0]) == 4)
    return V(_mm512_mask_compress_epi32(__m512i(v), bits, __m512i(v)));
  else
    return V(_mm512_mask_compress_epi64(__m512i(v), bits, __m512i(v)));
#else
  return partition_lanes(v, bits);
#endif
}

// Each lane holds two 16-bit integers: returns the dot product of a's with b's.
RX_HOST_DEVICE Vec<int32_t> dot_pairs(Vec<int32_t> a, Vec<int32_t> b) {
#ifdef RX_X86
  return Vec<int32_t>(RX_X86(madd_epi16)(Vec<long long>(a), Vec<long long>(b)));
#else
  const auto low = [](Vec<int32_t> v) { return Vec<int32_t>(Vec<uint32_t>(v) << 16) >> 16; };
  return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

RX_HOST_DEVICE Vec<double> floor_lanes(Vec<double> v) {
#if defined(__AVX2__)
  return RX_X86(floor_pd)(v);
#else
  for (int i = 0; i < kLanes<double>; ++i) v[i] = std::floor(v[i]);
  return v;
#endif
}

template <int kStep, class V, std::size_t... kLane>
RX_HOST_DEVICE V swap_lanes(V v, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(v, v, (kLane ^ kStep)...);
#else
  return __builtin_shuffle(v, decltype(v < v){(kLane ^ kStep)...});
#endif
}

template <class V, std::size_t... kLane>
RX_HOST_DEVICE V shift_lanes(V below, V v, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(below, v, (kLane + sizeof...(kLane) - 1)...);
#else
  return __builtin_shuffle(below, v, decltype(v < v){(kLane + sizeof...(kLane) - 1)...});
#endif
}

// Moves each lane up by one. The first takes the last of `below`.
template <class V>
RX_HOST_DEVICE V shift_lanes(V below, V v) {
  return shift_lanes(below, v, std::make_index_sequence<kVectorBytes / sizeof(v[0])>{});
}

// Combines the lanes pairwise, leaving the result in every one.
template <int kStep = 1, class V, class Combine>
RX_HOST_DEVICE V across_lanes(V v, Combine combine) {
  constexpr int kCount = kVectorBytes / sizeof(v[0]);
  if constexpr (kStep == kCount)
    return v;
  else
    return across_lanes<2 * kStep>(
        combine(v, swap_lanes<kStep>(v, std::make_index_sequence<kCount>{})), combine);
}

template <class V>
RX_HOST_DEVICE auto lane_min(V v) {
  return across_lanes(v, [](V a, V b) { return min(a, b); })[0];
}

template <class V>
RX_HOST_DEVICE auto lane_max(V v) {
  return across_lanes(v, [](V a, V b) { return max(a, b); })[0];
}

template <class V>
RX_HOST_DEVICE auto lane_sum(V v) {
  return across_lanes(v, [](V a, V b) { return a + b; })[0];
}

// The box around the lanes' own.
template <class T>
RX_HOST_DEVICE Box<T> box_of_lanes(const Vec3<Vec<T>>& low, const Vec3<Vec<T>>& high) {
  return {{lane_min(low.x), lane_min(low.y), lane_min(low.z)},
          {lane_max(high.x), lane_max(high.y), lane_max(high.z)}};
}

// distance_key of every lane. Keys are below the sign bit, so they compare as signed integers.
template <class T>
RX_HOST_DEVICE Vec<Int<T>> distance_keys(Vec<T> squared) {
  return Vec<Int<T>>(min(Vec<Key<T>>(squared), splat(kNanKey<T>)));
}

template <class T>
RX_HOST_DEVICE bool are_finite(const T* values, int64_t count) {
  int faults = 0;
  for (int64_t i = 0; i < count; ++i) faults |= !is_finite(values[i]);
  return !faults;
}

}  // namespace rx
