#pragma once

#include "common/arguments.h"
#include "common/geometry.h"

namespace rx {

// Which of each query's k slots fall in which bin.
struct Bins {
  const int32_t* offsets;  // [queries, count + 1]
  int64_t batch, per_cloud;
  int64_t queries;  // over the whole batch
  int k, count;

  // Users can make their own offsets, so each is clamped. A bin that ends before it starts is
  // empty.
  RX_HOST_DEVICE int filled(int64_t query) const { return max(0, min(of(query)[count], k)); }
  RX_HOST_DEVICE int edge(int64_t query, int bin) const {
    return max(0, min(of(query)[bin], filled(query)));
  }
  RX_HOST_DEVICE const int32_t* of(int64_t query) const { return offsets + query * (count + 1); }

  // A tensor with a row for each bin.
  template <class U>
  U* cells(Arguments* call, const char* name, int64_t channels) const {
    return call->tensor<U>(name, {batch, per_cloud, count, channels});
  }
};

inline Bins read_bins(Arguments* call, int64_t k) {
  const int64_t batch = call->size("offsets", 0);
  const int64_t per_cloud = call->size("offsets", 1);
  const int64_t edges = call->size("offsets", 2, 2);
  const int32_t* offsets = call->tensor<int32_t>("offsets", {batch, per_cloud, edges});
  return {offsets, batch, per_cloud, batch * per_cloud, int(k), int(edges - 1)};
}

// Whether the maximum so far stays, for scalars and for vectors.
template <class S>
RX_HOST_DEVICE auto stays_max(S best, S value) {
  return (value <= best) | (best != best);
}

// The largest value in each bin, the first of equals; a NaN beats any number. Slots whose index is
// outside the cloud are skipped. An empty bin gives 0, and argmax -1.
template <class T>
struct BinPool {
  Arguments* call;
  int64_t size = call->size("values", 1);
  int64_t channels = call->size("values", 2);
  // Without indices, each query has a cloud of its own, and slot j is its row j.
  bool is_indexed = call->is_given("indices");
  Bins bins = read_bins(call, is_indexed ? call->size("indices", 2) : size);
  const int64_t* indices = call->optional<int64_t>("indices", {bins.batch, bins.per_cloud, bins.k});
  const T* values =
      call->tensor<T>("values", {is_indexed ? bins.batch : bins.queries, size, channels});
  int64_t stride = call->size("pooled", 3, channels);  // the first `channels` of each are written
  T* pooled = bins.cells<T>(call, "pooled", stride);
  int32_t* argmax = bins.cells<int32_t>(call, "argmax", channels);  // a row of the query's cloud

  // One of no channels, which is read from no call.
  static BinPool none() { return {nullptr, 0, 0, true, {}, nullptr, nullptr, 0, nullptr, nullptr}; }

  RX_HOST_DEVICE int64_t cloud_of(int64_t query) const {
    return is_indexed ? query / bins.per_cloud : query;
  }
  RX_HOST_DEVICE const int64_t* slots_of(int64_t query) const {
    return indices + query * bins.k * is_indexed;
  }
  RX_HOST_DEVICE int32_t row(const int64_t* slots, int slot) const {
    const int64_t i = is_indexed ? slots[slot] : slot;
    return uint64_t(i) < uint64_t(size) ? int32_t(i) : -1;
  }
};
RX_KERNEL(bin_pool, BinPool);

template <class T>
struct BinPoolBackward {
  Arguments* call;
  int64_t batch = call->size("grad_values", 0);
  int64_t size = call->size("grad_values", 1);
  int64_t channels = call->size("grad_values", 2);
  int64_t cells = call->size("argmax", 1, 0, INT64_MAX);  // queries times bins, in one cloud
  int64_t stride = call->size("grad_pooled", 2, channels);
  const int32_t* argmax = call->tensor<int32_t>("argmax", {batch, cells, channels});
  const T* grad_pooled = call->tensor<T>("grad_pooled", {batch, cells, stride});
  T* grad_values = call->tensor<T>("grad_values", {batch, size, channels});
};
RX_KERNEL(bin_pool_backward, BinPoolBackward);

}  // namespace rx
