// Batch norm of one channel, from sums that can be added over blocks and over ranks.
//
// Fewer than two rows have no statistics, so they are normalised by the running ones, as in
// evaluation. The count of real rows is on the device, so that rule is applied here.
#pragma once

#include "common/geometry.h"

namespace rx {

template <class Real>
RX_HOST_DEVICE bool has_statistics(Real rows) {
  return rows >= 2;
}

struct Statistics {
  double mean, variance;  // the variance is biased

  static RX_HOST_DEVICE Statistics from_sums(double sum, double sum_of_squares, double rows) {
    const double inverse = 1 / rows;
    const double mean = sum * inverse;
    return {mean, relu(sum_of_squares * inverse - mean * mean)};
  }
  RX_HOST_DEVICE double inverse_deviation(double eps) const {
    return 1 / std::sqrt(variance + eps);
  }
};

template <class T>
struct Running {
  T* mean;
  T* variance;
  int64_t* batches;  // null when nothing is tracked
  double momentum;   // negative for a cumulative average

  RX_HOST_DEVICE Statistics operator[](int64_t c) const { return {mean[c], variance[c]}; }

  // Once a call, before any channel is tracked.
  RX_HOST_DEVICE void count_batch() const {
    if (batches) ++*batches;
  }

  // Moves the running statistics as torch's batch norm does.
  RX_HOST_DEVICE void track(int64_t c, const Statistics& batch, double rows) const {
    if (!batches || !has_statistics(rows)) return;
    const double step = momentum < 0 ? 1.0 / *batches : momentum;
    mean[c] += step * (batch.mean - mean[c]);
    variance[c] += step * (batch.variance * rows / (rows - 1) - variance[c]);
  }
};

// With g the gradient of a channel's output: the sums over rows of g (x - mean) and of g.
template <class Real>
struct GradientSums {
  Real centered, plain;
};

// The batch's statistics add slope (x - mean) + offset to the gradient of each of its inputs x.
template <class Real>
struct NormGradient {
  Real slope, offset;

  static RX_HOST_DEVICE NormGradient from(GradientSums<Real> sums, Real weight,
                                          Real inverse_deviation, Real rows) {
    if (!has_statistics(rows)) return {0, 0};
    const Real factor = -weight * inverse_deviation / rows;
    return {factor * sums.centered * inverse_deviation * inverse_deviation, factor * sums.plain};
  }
};

template <class T>
struct Norm {
  const T* weight;
  const T* bias;
  double eps;

  RX_HOST_DEVICE double scale(const Statistics& s, int64_t c) const {
    return weight[c] * s.inverse_deviation(eps);
  }
  RX_HOST_DEVICE NormGradient<double> gradient(const Statistics& s, int64_t c,
                                               GradientSums<double> sums, double rows) const {
    return NormGradient<double>::from(sums, weight[c], s.inverse_deviation(eps), rows);
  }
};

// The output before ReLU. The forward and backward passes must agree on its sign.
template <class T>
RX_HOST_DEVICE T normalize(T x, T mean, T scale, T bias) {
  return (x - mean) * scale + bias;
}

template <class T>
RX_HOST_DEVICE T through_relu(T grad, T before_relu) {
  return before_relu <= 0 ? T{} : grad;
}

template <class T>
RX_HOST_DEVICE T norm_relu_gradient(T grad, T x, T mean, T scale, T bias, T slope, T offset) {
  return scale * through_relu(grad, normalize(x, mean, scale, bias)) +
         (slope * (x - mean) + offset);
}

}  // namespace rx
