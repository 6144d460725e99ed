// Products of bfloat16 numbers, summed in float: twice as many a cycle as in float on AMD's Zen 4
// and later. Intel's processors have the instruction too, but it has not been timed there.
#pragma once

#include "cpu/simd.h"

#if defined(__AVX512F__)
#include <cpuid.h>
#endif

namespace rx {

// Two bfloat16 numbers, which are neighbours along the depth of a product.
using Pair = uint32_t;

// Rounds to the nearest, and a tie away from 0.
RX_HOST_DEVICE Vec<Pair> pair_up(Vec<float> first, Vec<float> second) {
  const auto round = [](Vec<float> v) { return Vec<Pair>(v) + 0x8000; };
  return round(first) >> 16 | (round(second) & 0xffff0000);
}

#if defined(__AVX512F__)
// In assembly, so that the compiler need not be allowed the extension everywhere else.
RX_HOST_DEVICE Vec<float> multiply_add(Vec<Pair> a, Vec<Pair> b, Vec<float> c) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}

inline bool has_fast_bfloat16() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(0, &a, &b, &c, &d);
  const bool is_amd = b == signature_AMD_ebx;
  return is_amd && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 5 & 1);  // AVX512_BF16
}
#endif

// Calls body with a value of the type that products of T should take their factors in.
template <class T, class Body>
void with_factor_type([[maybe_unused]] bool allows_bfloat16, Body body) {
#if defined(__AVX512F__)
  static const bool is_fast = has_fast_bfloat16();
  if constexpr (std::is_same_v<T, float>)
    if (allows_bfloat16 && is_fast) return body(Pair{});
#endif
  body(T{});
}

}  // namespace rx
