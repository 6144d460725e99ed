// The arguments that describe clouds, and a search among them.
#pragma once

#include "common/arguments.h"
#include "common/cloud.h"

namespace rx {

// What a call names a cloud's tensors.
struct CloudNames {
  const char *points = "points", *lengths = "lengths", *ptr = "ptr";
};

enum class Dimensions { kThree, kThreeOrMore, kAny };

inline int64_t read_batch(Arguments* call, CloudNames names = {}) {
  return call->is_given(names.ptr) ? call->size(names.ptr, 0, 1) - 1 : call->size(names.points, 0);
}

template <class T>
Cloud<T> read_cloud(Arguments* call, int64_t batch, CloudNames names = {},
                    Dimensions allowed = Dimensions::kThree) {
  Cloud<T> cloud{};
  cloud.size = call->size(names.points, 1);
  const int64_t least = allowed == Dimensions::kAny ? 0 : 3;
  cloud.dimensions = allowed == Dimensions::kThree ? 3 : call->size(names.points, 2, least);
  cloud.ptr = call->optional<int64_t>(names.ptr, {batch + 1});
  if (cloud.ptr)
    call->require(batch > 0 || cloud.size == 0, "a ptr ends at the number of points");
  else
    cloud.lengths = call->optional<int64_t>(names.lengths, {batch});
  cloud.xyz = call->tensor<T>(names.points, {cloud.items(batch), cloud.size, cloud.dimensions});
  return cloud;
}

// A cloud that is searched along with `other`, and so is laid out like it.
template <class T>
Cloud<T> read_cloud_like(Arguments* call, int64_t batch, CloudNames names, const Cloud<T>& other) {
  const Cloud<T> cloud = read_cloud<T>(call, batch, names, Dimensions::kThreeOrMore);
  call->require(cloud.dimensions == other.dimensions, "both clouds have as many dimensions");
  call->require(!cloud.ptr == !other.ptr, "both clouds have a ptr, or neither");
  return cloud;
}

// How much build_index writes. Each back end defines it, from the sizes alone.
template <class T>
int64_t index_bytes(int64_t batch, const Cloud<T>& points);

// A query's neighbours are the least k by (distance_key, index) of those below limit().
template <class T>
struct Search {
  Arguments* call;
  Dimensions allowed = Dimensions::kThree;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_cloud<T>(call, batch, {}, allowed);
  Cloud<T> queries =
      read_cloud_like<T>(call, batch, {"queries", "query_lengths", "query_ptr"}, points);
  int64_t k = call->integer("k", 1);
  double radius = call->is_given("radius") ? call->real("radius") : -1;  // negative for none
  // What build_index wrote for these points, or null. A search may ignore it.
  const char* trees = call->is_given("trees") ? reinterpret_cast<const char*>(call->tensor<uint8_t>(
                                                    "trees", {index_bytes(batch, points)}))
                                              : nullptr;

  // A point on a ball's edge is outside it, and so is NaN.
  RX_HOST_DEVICE Key<T> limit() const {
    return radius >= 0 ? distance_key(T(radius) * T(radius)) : kNanKey<T> + 1;
  }
  RX_HOST_DEVICE int64_t items() const { return queries.items(batch); }

  // A tensor with an element for each of every query's k slots.
  template <class U>
  U* slots(const char* name) const {
    return call->tensor<U>(name, {items(), queries.size, k});
  }
};

// An output that gives each of its owners `each` slots, or else those from starts[i] to
// starts[i + 1], which are clamped to the output and to `each`.
struct Slots {
  int64_t each;
  const int64_t* starts;
  int64_t capacity;

  RX_HOST_DEVICE int64_t first(int64_t i) const {
    return starts ? clamp(starts[i], 0, capacity) : i * each;
  }
  RX_HOST_DEVICE int64_t count(int64_t i) const {
    return starts ? clamp(first(i + 1) - first(i), 0, each) : each;
  }
};

inline Slots read_slots(Arguments* call, int64_t owners, int64_t each) {
  const int64_t* const starts = call->optional<int64_t>("slots", {owners + 1});
  return {each, starts, starts ? call->size("indices", 0, 0, INT64_MAX) : owners * each};
}

}  // namespace rx
