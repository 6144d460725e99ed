#pragma once

#include "common/neighborhood.h"
#include "kernels/cloud.h"

namespace rx {

constexpr int64_t kMaxBins = 1 << 16;

// Which neighbours each query has, and how they are described and put in bins.
template <class T>
struct Binning {
  Arguments* call;
  Search<T> search{call};
  int64_t bins = call->integer("bins", 1, kMaxBins);
  bool local_axis = call->flag("local_axis");  // cut the bins along m - p, not towards the centre
  // An axis a row. With a frame there are kPrincipalFeatures.
  const T* frame = call->optional<T>("frame", {search.batch, 3, 3});
  const T* center = local_axis && !frame ? call->optional<T>("center", {search.batch, 3})
                                         : call->tensor<T>("center", {search.batch, 3});

  // A tensor with rows of `channels` for each query.
  template <class U>
  U* rows(const char* name, int64_t count, int64_t channels) const {
    return call->tensor<U>(name, {search.items(), search.queries.size, count, channels});
  }
  RX_HOST_DEVICE int width() const { return frame ? kPrincipalFeatures : kPaperFeatures; }
  RX_HOST_DEVICE Vec3<T> inward(int64_t b, Vec3<T> query) const {
    return local_axis ? Vec3<T>{} : load_point(center, b) - query;
  }
};

// Neighbours leave ordered by bin, then by index: bin s is slots offsets[s] to offsets[s + 1].
// Spare slots, and all those of a padded query, hold index -1 and features 0.
template <class T>
struct Group : Binning<T> {
  using Binning<T>::call, Binning<T>::search, Binning<T>::bins;

  T* features = this->template rows<T>("features", search.k, this->width());
  int64_t* indices = search.template slots<int64_t>("indices");
  int32_t* offsets =
      call->template tensor<int32_t>("offsets", {search.items(), search.queries.size, bins + 1});
};
RX_KERNEL(group, Group);

template <class T>
struct GroupBackward {
  Arguments* call;
  Search<T> search{call};
  const T* frame = call->optional<T>("frame", {search.batch, 3, 3});
  const T* center = frame ? call->tensor<T>("center", {search.batch, 3})
                          : call->optional<T>("center", {search.batch, 3});
  const int64_t* indices = search.template slots<int64_t>("indices");
  const T* grad_features = call->tensor<T>(
      "grad_features",
      {search.items(), search.queries.size, search.k, frame ? kPrincipalFeatures : kPaperFeatures});
  T* grad_queries = call->tensor<T>("grad_queries", {search.items(), search.queries.size, 3});
  T* grad_points = call->tensor<T>("grad_points", {search.items(), search.points.size, 3});
  // Each query's part of the gradients of the centre and of the three axes.
  T* grad_pose =
      call->tensor<T>("grad_pose", {search.items(), frame ? search.queries.size : 0, 4, 3});
};
RX_KERNEL(group_backward, GroupBackward);

}  // namespace rx
