// Sorting pairs on the GPU. CUB itself stays in sort.cu, since it is slow to compile.
#pragma once

#include "common/context.h"

namespace rx {

// Pairs to sort, with the room that sorting them needs.
struct Pairs {
  Pairs(const Context& context, int64_t count);

  // Stable, by the keys' low `bits`. Afterwards `keys` and `values` point at the result.
  void sort(const Context& context, int bits);

  int64_t count;
  uint64_t *keys, *spare_keys;
  uint32_t *values, *spare_values;
};

// How many bits the numbers below `count` need.
inline int bits_for(uint64_t count) {
  int bits = 0;
  while (bits < 64 && uint64_t{1} << bits < count) ++bits;
  return bits;
}

}  // namespace rx
