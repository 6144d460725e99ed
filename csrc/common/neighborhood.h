// RIConv's features and bins, for a query p, a neighbour x = p + v and the neighbours' mean m.
#pragma once

#include "common/geometry.h"

namespace rx {

constexpr int kPaperFeatures = 4, kPrincipalFeatures = 12;

// Under this fraction of the neighbourhood's radius, a length counts as zero.
constexpr double kNegligible = 1e-4;

template <class S>
struct Length {
  S value, inverse;  // both 0 where the vector is negligible
};

template <class S>
RX_HOST_DEVICE Length<S> length_of(const Vec3<S>& v, S negligible) {
  const S length = Math<S>::sqrt(dot(v, v));
  const auto zero = length <= negligible;
  return {zero ? S{} : length, zero ? S{} : 1 / length};
}

// What all the neighbours of one query share.
template <class S>
struct Neighborhood {
  Vec3<S> reference;  // m - p
  Vec3<S> direction;  // the same at unit length, or zero
  Vec3<S> axis;       // the unit vector that the bins are cut along, or zero
  S negligible;
};

template <class T>
RX_HOST_DEVICE T negligible_length(Vec3<T> farthest) {
  return T(kNegligible) * std::sqrt(dot(farthest, farthest));
}

// `mean` and `farthest` are of the offsets v (of equally far neighbours, the lowest index).
// `inward` is center - p, or zero for the local axis.
template <class T>
RX_HOST_DEVICE Neighborhood<T> describe_neighborhood(Vec3<T> mean, Vec3<T> farthest,
                                                     Vec3<T> inward) {
  const T negligible = negligible_length(farthest);
  const Vec3<T> reference = length_of(mean, negligible).value == 0 ? farthest : mean;
  const Vec3<T> direction = reference * length_of(reference, negligible).inverse;
  const Length<T> to_center = length_of(inward, negligible);
  return {reference, direction, to_center.value == 0 ? direction : inward * to_center.inverse,
          negligible};
}

// Where this is false, every feature is NaN and every neighbour is in bin 0.
template <class T>
RX_HOST_DEVICE bool is_finite(const Neighborhood<T>& n) {
  return is_finite(n.reference) && is_finite(n.axis) && is_finite(n.negligible);
}

// `low` and `high` are the extremes of dot(v, axis). A negligible extent is all one bin.
template <class T>
RX_HOST_DEVICE T bins_per_length(T low, T high, T negligible, int64_t bins) {
  return high - low > negligible ? T(bins) / (high - low) : T(0);
}

// Truncate this to get the bin. `last` is bins - 1.
template <class S>
RX_HOST_DEVICE S bin_position(S along, S low, S per_length, S last) {
  return min(max(S{}, (along - low) * per_length), last);
}

// Writes kPaperFeatures values.
template <class S>
RX_HOST_DEVICE void paper_features(const Vec3<S>& v, const Neighborhood<S>& n, S* out) {
  const Vec3<S> w = v - n.reference;
  const Length<S> to_query = length_of(v, n.negligible), to_mean = length_of(w, n.negligible);
  out[0] = to_query.value;
  out[1] = to_mean.value;
  out[2] = dot(v, n.direction) * to_query.inverse;
  out[3] = dot(w, n.direction) * to_mean.inverse;
}

// Writes the values that follow the paper's, up to kPrincipalFeatures. `outward` is p - center.
template <class S>
RX_HOST_DEVICE void principal_features(const Vec3<S>& v, const Neighborhood<S>& n,
                                       const Vec3<S>& outward, const Vec3<S>* axes, S* out) {
  const Vec3<S> x = outward + v;
  for (int i = 0; i < 3; ++i) {
    out[4 + i] = abs(dot(x, axes[i]));
    out[7 + i] = out[4 + i] - abs(dot(outward, axes[i]));
  }
  out[10] = length_of(x, n.negligible).value;
  out[11] = dot(v, n.direction);
}

}  // namespace rx
