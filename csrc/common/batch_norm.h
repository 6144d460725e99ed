// Batch norm of one channel, from sums that can be added over blocks and over ranks.
#pragma once

#include "common/geometry.h"

namespace rx {

// A `statistics` array is [2 * channels + 1]: the means, the biased variances, then the row count.
struct Statistics {
  double mean, variance;

  static RX_SHARED Statistics from_sums(double sum, double sum_of_squares, double count) {
    const double rows = greater(count, 1.0), mean = sum / rows;
    return {mean, relu(sum_of_squares / rows - mean * mean)};
  }
  static RX_SHARED Statistics load(const double* statistics, int64_t channels, int64_t c) {
    return {statistics[c], statistics[channels + c]};
  }
  RX_SHARED void store(double* statistics, int64_t channels, int64_t c) const {
    statistics[c] = mean, statistics[channels + c] = variance;
  }
  RX_SHARED double inverse_deviation(double eps) const { return 1 / std::sqrt(variance + eps); }
};

template <class T>
struct Norm {
  const T* gain;  // [channels], torch's `weight`
  const T* bias;  // [channels]
  double eps;
};

// The statistics that evaluation uses; unread in training.
template <class T>
struct Running {
  const T* mean;
  const T* variance;

  RX_SHARED Statistics operator[](int64_t c) const { return {mean[c], variance[c]}; }
};

// The output before ReLU. The forward and backward passes must agree on its sign to the bit.
template <class S>
RX_SHARED S normalize(S x, S mean, S scale, S bias) {
  return Math<S>::fma(x - mean, scale, bias);
}

// The input's gradient is scale * g + slope * (x - mean) + offset, where g has passed the ReLU.
struct NormGradient {
  double slope, offset;

  static RX_SHARED NormGradient from_sums(double grad_gain, double grad_bias, double scale,
                                          double inverse_deviation, double count) {
    const double share = -scale / greater(count, 1.0);
    return {share * grad_gain * inverse_deviation, share * grad_bias};
  }
};

}  // namespace rx
