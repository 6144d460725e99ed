#pragma once

#include "kernels/cloud.h"

namespace rx {

// The unit vector along which each query's neighbours vary least. It is NaN if the query or one of
// them is not finite, and 0 for padding.
template <class T>
struct EstimateNormals {
  Arguments* call;
  Search<T> search{call};
  T* normals = call->tensor<T>("normals", {search.items(), search.queries.size, 3});
};
RX_KERNEL(estimate_normals, EstimateNormals);

}  // namespace rx
