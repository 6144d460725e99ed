#pragma once

#include "common/arguments.h"

namespace rx {

// The rows that SixWaysUp lifts: a neighbour's own columns, the offset of its first four from the
// query's in units of the radius, and its invariant features. A spare slot's own columns are 0.
template <class T>
struct UprightFeatures {
  Arguments* call;
  int64_t batch = call->size("places", 0);
  int64_t size = call->size("places", 1);
  int64_t columns = call->size("places", 2) > 4 ? 8 : 4;  // with normals, or without
  int64_t count = call->size("indices", 1);
  int64_t k = call->size("indices", 2);
  const T* places = call->tensor<T>("places", {batch, size, columns});
  const T* queries = call->tensor<T>("queries", {batch, count, 4});
  const T* radii = call->tensor<T>("radii", {batch, count, 1, 1});
  const int64_t* indices = call->tensor<int64_t>("indices", {batch, count, k});
  const T* invariant = call->tensor<T>("invariant", {batch, count, k, 4});
  T* rows = call->tensor<T>("rows", {batch, count, k, columns + 8});
};
RX_KERNEL(upright_features, UprightFeatures);

}  // namespace rx
