#pragma once

#include "common/geometry.h"

namespace rx {

// One term of a point's gradient. An index outside the cloud contributes nothing.
template <class T>
struct Contribution {
  int64_t index;
  Vec3<T> value;
};

}  // namespace rx
