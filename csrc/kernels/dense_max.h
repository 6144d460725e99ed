// The parts of dense_max that are not matrix products, which torch makes between these calls.
#pragma once

#include "kernels/batch_norm.h"
#include "kernels/bin_pool.h"
#include "kernels/cloud.h"

namespace rx {

// A linear layer and its batch norm as one affine map.
template <class T>
struct FoldBatchNorm {
  Arguments* call;
  NormedLinear<T> layer = read_layer<T>(call, "", call->size("linear", 0), call->size("linear", 1));
  Running<T> running = read_running<T>(call, "", layer.channels);
  // Null in evaluation. common/fold_batch_norm.h describes them.
  const double* moments = call->optional<double>("moments", {layer.channels + 1, layer.width + 1});
  T* matrix = call->tensor<T>("matrix", {layer.channels, layer.width});
  T* shift = call->tensor<T>("shift", {layer.channels});
};
RX_KERNEL(fold_batch_norm, FoldBatchNorm);

// relu(the largest product + shift) over a cloud's rows, as BinPool compares them. Where that is 0,
// or the cloud is empty, the argmax is -1.
template <class T>
struct DenseMax {
  Arguments* call;
  int64_t batch = read_batch(call, {"values"});
  Cloud<T> products = read_cloud<T>(call, batch, {"values"}, Dimensions::kAny);
  int64_t channels = products.dimensions;
  const T* shift = call->tensor<T>("shift", {channels});
  T* largest = call->tensor<T>("largest", {batch, channels});
  int32_t* argmax = call->tensor<int32_t>("argmax", {batch, channels});

  RX_HOST_DEVICE void finish(int64_t b, int64_t c, T product, int32_t row) const {
    const T top = row < 0 ? 0 : product + shift[c];
    largest[b * channels + c] = relu(top);
    argmax[b * channels + c] = top <= 0 ? -1 : products.base(b) + row;
  }
};
RX_KERNEL(dense_max, DenseMax);

// grad_values lacks the part that comes through the batch's statistics, which is norm_gradient.
template <class T>
struct DenseMaxBackward {
  Arguments* call;
  int64_t batch = call->size("argmax", 0);
  int64_t items = call->size("values", 0) == 1 ? 1 : batch;  // a packed batch is one
  int64_t size = call->size("values", 1);
  int64_t width = call->size("values", 2);
  int64_t channels = call->size("linear", 0);
  const T* values = call->tensor<T>("values", {items, size, width});
  const T* matrix = call->tensor<T>("matrix", {channels, width});
  const int32_t* argmax = call->tensor<int32_t>("argmax", {batch, channels});
  const T* grad_largest = call->tensor<T>("grad_largest", {batch, channels});
  T* grad_values = call->tensor<T>("grad_values", {items, size, width});
  LayerGradient<T> gradient = read_layer_gradient<T>(call, "", channels, width);
  double* norm_gradient = call->tensor<double>("norm_gradient", {channels, 2});  // NormGradient
};
RX_KERNEL(dense_max_backward, DenseMaxBackward);

}  // namespace rx
