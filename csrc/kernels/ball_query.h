#pragma once

#include "kernels/cloud.h"

namespace rx {

template <class T>
Search<T> read_ball_search(Arguments* call) {
  const Search<T> search{call, Dimensions::kThreeOrMore};
  call->require(search.radius >= 0, "the radius is at least 0");
  return search;
}

// The first points by index that are within the radius, in that order. Spare slots are as knn's.
// With "slots", the outputs are flat, and each query takes as many as it has room for.
template <class T>
struct BallQuery {
  Arguments* call;
  Search<T> search = read_ball_search<T>(call);
  Slots slots = read_slots(call, search.queries.rows(search.batch), search.k);
  T* distances = output<T>("distances");  // squared
  int64_t* indices = output<int64_t>("indices");

  RX_HOST_DEVICE int64_t first_slot(int64_t row) const { return slots.first(row); }
  RX_HOST_DEVICE int64_t slot_count(int64_t row) const { return slots.count(row); }

  template <class U>
  U* output(const char* name) const {
    return slots.starts ? call->tensor<U>(name, {slots.capacity}) : search.template slots<U>(name);
  }
};
RX_KERNEL(ball_query, BallQuery);

// How many points are within the radius of each query, whatever k is; 0 for padding.
template <class T>
struct RadiusCount {
  Arguments* call;
  Search<T> search = read_ball_search<T>(call);
  int64_t* counts = call->tensor<int64_t>("counts", {search.items(), search.queries.size});
};
RX_KERNEL(radius_count, RadiusCount);

}  // namespace rx
