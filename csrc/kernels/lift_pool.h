// The lift is x -> h = relu(hidden(x)) -> relu(output(h)), each layer linear and then normalised.
#pragma once

#include "kernels/batch_norm.h"
#include "kernels/bin_pool.h"

namespace rx {

constexpr int kHidden = 32, kLifted = 64, kMaxLiftWidth = 16, kMaxLiftSlots = 255, kNoSlot = 255;

// A query's real rows are its first bins.filled(query); the others may hold anything.
template <class T>
struct Rows {
  Arguments* call;
  Bins bins = read_bins(call, call->size("features", 2, 0, kMaxLiftSlots));
  int64_t width = call->size("features", 3, 1, kMaxLiftWidth);
  const T* features = call->tensor<T>("features", {bins.batch, bins.per_cloud, bins.k, width});

  RX_HOST_DEVICE const T* of(int64_t query) const { return features + query * bins.k * width; }
};

template <class T>
struct Lift {
  Arguments* call;
  int64_t width;
  NormedLinear<T> hidden = read_layer<T>(call, "hidden_", kHidden, width);
  NormedLinear<T> output = read_layer<T>(call, "output_", kLifted, kHidden);
  Running<T> hidden_running = read_running<T>(call, "hidden_", kHidden);
  Running<T> output_running = read_running<T>(call, "output_", kLifted);
  bool tensor_cores = call->flag("tensor_cores");  // TF32 is allowed
  bool autocast = call->flag("autocast");          // and on a CPU, bfloat16
};

// The lift's largest output in each bin, the first of equals. Where that is 0, or the bin is empty,
// the argmax is kNoSlot. NaN weights, or a feature in the bin that is not finite, give NaN.
template <class T>
struct LiftPool {
  Arguments* call;
  Rows<T> rows{call};
  Lift<T> lift{call, rows.width};
  bool training = read_training();
  int64_t stride = call->size("pooled", 3, kLifted);  // the last kLifted of each are the lift's
  T* pooled = rows.bins.template cells<T>(call, "pooled", stride);
  uint8_t* argmax = rows.bins.template cells<uint8_t>(call, "lifted_argmax", kLifted);
  // The points' own features, if they have any, fill the other channels.
  BinPool<T> values = stride > kLifted ? read_values() : BinPool<T>::none();

  bool read_training() const {
    const bool given = call->flag("training");
    call->require(!given || lift.hidden.saved, "training saves its statistics");
    return given;
  }
  BinPool<T> read_values() const {
    const BinPool<T> pool{call};
    call->require(pool.is_indexed && pool.bins.k == rows.bins.k, "indices match the features");
    call->require(pool.channels + kLifted == stride, "pooled has the values and the lift");
    return pool;
  }
  RX_HOST_DEVICE T* lifted(int64_t cell) const { return pooled + (cell + 1) * stride - kLifted; }
};
RX_KERNEL(lift_pool, LiftPool);

template <class T>
struct LiftPoolBackward {
  Arguments* call;
  Rows<T> rows{call};
  LayerGradient<T> hidden = read_layer_gradient<T>(call, "hidden_", kHidden, rows.width);
  LayerGradient<T> output = read_layer_gradient<T>(call, "output_", kLifted, kHidden);
  bool tensor_cores = call->flag("tensor_cores");
  bool autocast = call->flag("autocast");
  bool training = call->flag("training");
  const uint8_t* argmax = rows.bins.template cells<uint8_t>(call, "lifted_argmax", kLifted);
  int64_t stride = call->size("grad_pooled", 3, kLifted);
  const T* grad_pooled = rows.bins.template cells<T>(call, "grad_pooled", stride);
  // 0 in spare rows.
  T* grad_features = call->optional<T>(
      "grad_features", {rows.bins.batch, rows.bins.per_cloud, rows.bins.k, rows.width});

  RX_HOST_DEVICE const T* grad_lifted(int64_t cell) const {
    return grad_pooled + (cell + 1) * stride - kLifted;
  }
};
RX_KERNEL(lift_pool_backward, LiftPoolBackward);

}  // namespace rx
