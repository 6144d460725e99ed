// The cell of a grid that a point lies in. Its numbers stay doubles, so no grid is too fine.
#pragma once

#include "common/geometry.h"

namespace rx {

using Cell = Vec3<double>;

// Makes equal cells equal bit for bit: -0 becomes 0, and all that are not finite become one.
RX_HOST_DEVICE Cell canonical(Cell cell) {
  return is_finite(cell) ? cell + Cell{0, 0, 0} : Cell{infinity<double>(), 0, 0};
}

template <class T>
RX_HOST_DEVICE Cell cell_of(Vec3<T> p, double size) {
  return canonical({std::floor(p.x / size), std::floor(p.y / size), std::floor(p.z / size)});
}

RX_HOST_DEVICE bool same_cell(const Cell& a, const Cell& b) {
  return (a.x == b.x) & (a.y == b.y) & (a.z == b.z);
}

RX_HOST_DEVICE uint32_t hash_of(const Cell& cell) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (int axis = 0; axis < 3; ++axis) {
    hash ^= bit_cast<uint64_t>(cell[axis]);
    hash = (hash ^ hash >> 32) * kGoldenRatio;  // a whole number's bits are the high ones
  }
  return hash >> 32;
}

}  // namespace rx
