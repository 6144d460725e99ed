// The arguments that describe a batch norm, a linear layer before one, and a table of features.
#pragma once

#include "common/arguments.h"
#include "common/fold_batch_norm.h"

namespace rx {

// An argument's name, from its parts.
class Name {
 public:
  Name(std::initializer_list<const char*> parts) {
    char* end = text_;
    for (const char* part : parts) end = stpcpy(end, part);
  }
  operator const char*() const { return text_; }

 private:
  char text_[32];
};

// The arguments are `<prefix>weight`, `<prefix>bias` and so on.
template <class T>
Norm<T> read_norm(Arguments* call, const char* prefix, int64_t channels) {
  return {call->tensor<T>(Name{prefix, "weight"}, {channels}),
          call->tensor<T>(Name{prefix, "bias"}, {channels}), call->real(Name{prefix, "eps"})};
}

template <class T>
Running<T> read_running(Arguments* call, const char* prefix, int64_t channels) {
  return {call->tensor<T>(Name{prefix, "mean"}, {channels}),
          call->tensor<T>(Name{prefix, "variance"}, {channels}),
          call->optional<int64_t>(Name{prefix, "batches"}, {}),
          call->is_given(Name{prefix, "momentum"}) ? call->real(Name{prefix, "momentum"}) : 0};
}

// The matrix is `<prefix>linear`.
template <class T>
NormedLinear<T> read_layer(Arguments* call, const char* prefix, int64_t channels, int64_t width) {
  return {channels, width, call->tensor<T>(Name{prefix, "linear"}, {channels, width}),
          read_norm<T>(call, prefix, channels),
          call->optional<double>(Name{prefix, "saved"}, {channels + 1, width + kSavedColumns})};
}

// The same for a backward pass, which needs what the forward pass saved.
template <class T>
LayerGradient<T> read_layer_gradient(Arguments* call, const char* prefix, int64_t channels,
                                     int64_t width) {
  call->require(call->is_given(Name{prefix, "saved"}), "the saved statistics are given");
  return {read_layer<T>(call, prefix, channels, width),
          call->tensor<T>(Name{"grad_", prefix, "linear"}, {channels, width}),
          call->tensor<T>(Name{"grad_", prefix, "weight"}, {channels}),
          call->tensor<T>(Name{"grad_", prefix, "bias"}, {channels})};
}

// A padded batch of feature rows.
template <class T>
struct Table {
  Arguments* call;
  int64_t batch = call->size("values", 0);
  int64_t size = call->size("values", 1);
  int64_t channels = call->size("values", 2, 0, 1 << 24);
  const T* values = like_values("values");
  const int64_t* lengths = call->optional<int64_t>("lengths", {batch});

  T* like_values(const char* name) const { return call->tensor<T>(name, {batch, size, channels}); }
  RX_HOST_DEVICE int64_t rows() const { return batch * size; }
  RX_HOST_DEVICE bool is_real(int64_t row) const {
    return !lengths || row % size < valid_length(lengths, row / size, size);
  }
};

}  // namespace rx
