#pragma once

#include "common/chamfer_distance.h"
#include "kernels/cloud.h"

namespace rx {

// One direction's results.
template <class T>
struct Matches {
  T* distances;      // 0 for padding
  int64_t* indices;  // the nearest in the other cloud, the lowest of equals; or -1
};

template <class T>
Matches<T> read_matches(Arguments* call, const char* distances, const char* indices, Shape shape) {
  return {call->tensor<T>(distances, shape), call->tensor<int64_t>(indices, shape)};
}

inline Reduction read_reduction(Arguments* call, const char* name) {
  return Reduction(call->integer(name, 0, int64_t(Reduction::kNone)));
}

// Where either cloud of a pair is empty or has a coordinate that is not finite, the pair's totals
// and its real points' distances are NaN, and their matches the other cloud's first point, or -1.
template <class T>
struct ChamferDistance {
  Arguments* call;
  int64_t batch = read_batch(call, {"a", "a_lengths", "a_ptr"});
  Cloud<T> a = read_cloud<T>(call, batch, {"a", "a_lengths", "a_ptr"});
  Cloud<T> b = read_cloud_like<T>(call, batch, {"b", "b_lengths", "b_ptr"}, a);
  int64_t directions = call->size("totals", 1, 1, 2);  // 1 is from a to b alone
  bool squared = call->flag("squared");                // else distances are rooted after the search
  Reduction reduction = read_reduction(call, "point_reduction");
  Matches<T> from_a = read_matches<T>(call, "from_a", "a_indices", {items(), a.size});
  Matches<T> from_b =
      read_matches<T>(call, "from_b", "b_indices", {items(), directions == 2 ? b.size : 0});
  T* totals = call->tensor<T>("totals", {batch, directions});            // ChamferTotal::result
  int64_t* worst = call->tensor<int64_t>("worst", {batch, directions});  // ChamferTotal::worst

  RX_HOST_DEVICE int64_t items() const { return a.items(batch); }
};
RX_KERNEL(chamfer_distance, ChamferDistance);

// Adds each pair's totals, or takes the larger, and reduces the pairs. Each total is then replaced
// by the result's derivative in it. Equal maxima split that evenly.
template <class T>
struct ChamferDistanceReduce {
  Arguments* call;
  int64_t batch = call->size("totals", 0);
  int64_t directions = call->size("totals", 1, 1, 2);
  bool larger = call->integer("larger", 0, directions - 1);
  Reduction reduction = read_reduction(call, "batch_reduction");
  T* totals = call->tensor<T>("totals", {batch, directions});
  T* result = reduction == Reduction::kNone ? call->tensor<T>("result", {batch})
                                            : call->tensor<T>("result", {});
};
RX_KERNEL(chamfer_distance_reduce, ChamferDistanceReduce);

template <class T>
struct ChamferDistanceBackward {
  Arguments* call;
  ChamferDistance<T> forward{call};  // read only, with the derivatives for totals
  const T* grad_from_a = call->optional<T>("grad_from_a", {forward.items(), forward.a.size});
  const T* grad_from_b = call->optional<T>(
      "grad_from_b", {forward.items(), forward.directions == 2 ? forward.b.size : 0});
  bool per_pair = call->flag("per_pair");
  const T* grad_result = per_pair ? call->optional<T>("grad_result", {forward.batch})
                                  : call->optional<T>("grad_result", {});
  T* grad_a = call->tensor<T>("grad_a", {forward.items(), forward.a.size, 3});
  T* grad_b = call->tensor<T>("grad_b", {forward.items(), forward.b.size, 3});
};
RX_KERNEL(chamfer_distance_backward, ChamferDistanceBackward);

}  // namespace rx
