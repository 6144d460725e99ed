#pragma once

#include "kernels/batch_norm.h"

namespace rx {

// relu(normalize(x)), and 0 for padding. Accurate even where a channel's mean dwarfs its spread.
template <class T>
struct NormRelu {
  Arguments* call;
  Table<T> input{call};
  Norm<T> norm = read_norm<T>(call, "", input.channels);
  Running<T> running = read_running<T>(call, "", input.channels);
  bool training = call->flag("training");
  T* output = input.like_values("output");
  // Those that were used: the means, the biased variances, then the rows (0 in evaluation).
  double* statistics = call->tensor<double>("statistics", {2 * input.channels + 1});

  RX_HOST_DEVICE void save(int64_t c, const Statistics& used, double rows) const {
    statistics[c] = used.mean;
    statistics[input.channels + c] = used.variance;
    if (c == 0) statistics[2 * input.channels] = rows;
    running.track(c, used, rows);
  }
};
RX_KERNEL(norm_relu, NormRelu);

template <class T>
struct NormReluBackward {
  Arguments* call;
  Table<T> input{call};
  Norm<T> norm = read_norm<T>(call, "", input.channels);
  const double* statistics = call->tensor<double>("statistics", {2 * input.channels + 1});
  const T* grad_output = input.like_values("grad_output");
  T* grad_input = input.like_values("grad_values");  // 0 for padding
  T* grad_weight = call->tensor<T>("grad_weight", {input.channels});
  T* grad_bias = call->tensor<T>("grad_bias", {input.channels});

  RX_HOST_DEVICE double rows() const { return statistics[2 * input.channels]; }
  RX_HOST_DEVICE Statistics used(int64_t c) const {
    return {statistics[c], statistics[input.channels + c]};
  }
  // Takes this process's own sums.
  RX_HOST_DEVICE void save(int64_t c, const GradientSums<double>& sums) const {
    grad_weight[c] = sums.centered * used(c).inverse_deviation(norm.eps);
    grad_bias[c] = sums.plain;
  }
};
RX_KERNEL(norm_relu_backward, NormReluBackward);

}  // namespace rx
