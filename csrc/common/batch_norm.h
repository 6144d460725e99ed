// Batch norm of one channel, from sums that can be added over blocks and over ranks.
#pragma once

#include "common/geometry.h"

namespace rx {

// A `statistics` array is [2 * channels + 1]: the means, the biased variances, then the row count.
struct Statistics {
  double mean, variance;

  static RX_HOST_DEVICE Statistics from_sums(double sum, double sum_of_squares, double count) {
    const double rows = max(count, 1.0), mean = sum / rows;
    return {mean, relu(sum_of_squares / rows - mean * mean)};
  }
  static RX_HOST_DEVICE Statistics load(const double* statistics, int64_t channels, int64_t c) {
    return {statistics[c], statistics[channels + c]};
  }
  RX_HOST_DEVICE void store(double* statistics, int64_t channels, int64_t c) const {
    statistics[c] = mean, statistics[channels + c] = variance;
  }
  RX_HOST_DEVICE double inverse_deviation(double eps) const {
    return 1 / std::sqrt(variance + eps);
  }
};

template <class T>
struct Norm {
  const T* gain;  // [channels], torch's `weight`
  const T* bias;  // [channels]
  double eps;

  RX_HOST_DEVICE double scale(const Statistics& s, int64_t c) const {
    return gain[c] * s.inverse_deviation(eps);
  }
};

// The statistics that evaluation uses; unread in training.
template <class T>
struct Running {
  const T* mean;
  const T* variance;

  RX_HOST_DEVICE Statistics operator[](int64_t c) const { return {mean[c], variance[c]}; }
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

// What the batch's statistics add to the gradient of one channel's inputs.
struct NormGradient {
  double slope, offset;
};

template <class T>
RX_HOST_DEVICE T norm_relu_gradient(T grad, T x, T mean, T scale, T bias, T slope, T offset) {
  return scale * through_relu(grad, normalize(x, mean, scale, bias)) +
         (slope * (x - mean) + offset);
}

}  // namespace rx
