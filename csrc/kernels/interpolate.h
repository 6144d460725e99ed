#pragma once

#include "common/arguments.h"

namespace rx {

// Values at some points, and what knn found among those points.
template <class T>
struct Stencils {
  Arguments* call;
  int64_t batch = call->size("values", 0);
  int64_t size = call->size("values", 1);
  int64_t channels = call->size("values", 2);
  int64_t queries = call->size("indices", 1);
  int64_t k = call->size("indices", 2, 1);
  const T* values = call->tensor<T>("values", {batch, size, channels});
  const T* distances = call->tensor<T>("distances", {batch, queries, k});
  const int64_t* indices = call->tensor<int64_t>("indices", {batch, queries, k});

  // The values in a slot of the batch's row-th query, or null if the slot is spare.
  RX_HOST_DEVICE const T* source(int64_t row, int64_t slot) const {
    const int64_t i = indices[row * k + slot];
    return i >= 0 && i < size ? values + (row / queries * size + i) * channels : nullptr;
  }
};

// The mean of the neighbours' values, weighted by inverse squared distance. If some are at no
// distance, it is the mean of theirs; if there are none, it is 0.
template <class T>
struct Interpolate {
  Arguments* call;
  Stencils<T> in{call};
  T* weights = call->tensor<T>("weights", {in.batch, in.queries, in.k});
  T* output = call->tensor<T>("output", {in.batch, in.queries, in.channels});
};
RX_KERNEL(interpolate, Interpolate);

template <class T>
struct InterpolateBackward {
  Arguments* call;
  Stencils<T> in{call};
  const T* weights = call->tensor<T>("weights", {in.batch, in.queries, in.k});
  const T* grad_output = call->tensor<T>("grad_output", {in.batch, in.queries, in.channels});
  T* grad_values = call->tensor<T>("grad_values", {in.batch, in.size, in.channels});
  T* grad_distances = call->optional<T>("grad_distances", {in.batch, in.queries, in.k});
};
RX_KERNEL(interpolate_backward, InterpolateBackward);

}  // namespace rx
