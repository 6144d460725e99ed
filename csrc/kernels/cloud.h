// The arguments that describe clouds, and a search among them.
#pragma once

#include "common/arguments.h"
#include "common/geometry.h"

namespace rx {

template <class T>
Cloud<T> read_cloud(Arguments* call, const char* points, const char* lengths, int64_t batch) {
  const int64_t size = call->size(points, 1);
  return {call->tensor<T>(points, {batch, size, 3}), call->optional<int64_t>(lengths, {batch}),
          size};
}

// A query's neighbours are the min(k, length) least by (distance_key, index).
template <class T>
struct Search {
  Arguments* call;
  int64_t batch = call->size("points", 0);
  Cloud<T> queries = read_cloud<T>(call, "queries", "query_lengths", batch);
  Cloud<T> points = read_cloud<T>(call, "points", "lengths", batch);
  int64_t k = call->integer("k", 1);

  // A tensor with an element for each of every query's k slots.
  template <class U>
  U* slots(const char* name) const {
    return call->tensor<U>(name, {batch, queries.size, k});
  }
};

}  // namespace rx
