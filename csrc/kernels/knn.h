#pragma once

#include "kernels/cloud.h"

namespace rx {

// Nearest first. Spare slots hold index -1, at infinity; a padded query's hold -1, at 0.
template <class T>
struct Knn {
  Arguments* call;
  Search<T> search{call, Dimensions::kThreeOrMore};
  T* distances = search.template slots<T>("distances");  // squared
  int64_t* indices = search.template slots<int64_t>("indices");
};
RX_KERNEL(knn, Knn);

// Also ball_query's. A packed batch's indices count through it, so it comes as one cloud.
template <class T>
struct KnnBackward {
  Arguments* call;
  Search<T> search{call, Dimensions::kThreeOrMore};
  const int64_t* indices = search.template slots<int64_t>("indices");
  const T* grad_distances = search.template slots<T>("grad_distances");
  T* grad_queries = call->tensor<T>(
      "grad_queries", {search.items(), search.queries.size, search.queries.dimensions});
  T* grad_points = call->tensor<T>("grad_points",
                                   {search.items(), search.points.size, search.points.dimensions});
};
RX_KERNEL(knn_backward, KnnBackward);

}  // namespace rx
