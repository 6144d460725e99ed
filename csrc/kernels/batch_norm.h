// The arguments that describe a batch norm, a linear layer before one, and a table of features.
#pragma once

#include <string>

#include "common/arguments.h"
#include "common/fold_batch_norm.h"

namespace rx {

// The arguments are `<prefix>weight`, `<prefix>bias` and so on.
template <class T>
Norm<T> read_norm(Arguments* call, const std::string& prefix, int64_t channels) {
  const auto name = [&](const char* field) { return prefix + field; };
  return {call->tensor<T>(name("weight").c_str(), {channels}),
          call->tensor<T>(name("bias").c_str(), {channels}), call->real(name("eps").c_str())};
}

template <class T>
Running<T> read_running(Arguments* call, const std::string& prefix, int64_t channels) {
  const auto name = [&](const char* field) { return prefix + field; };
  return {call->tensor<T>(name("mean").c_str(), {channels}),
          call->tensor<T>(name("variance").c_str(), {channels}),
          call->optional<int64_t>(name("batches").c_str(), {}),
          call->real(name("momentum").c_str())};
}

// The matrix is `<prefix>linear`.
template <class T>
NormedLinear<T> read_layer(Arguments* call, const std::string& prefix, int64_t channels,
                           int64_t width) {
  return {
      channels, width, call->tensor<T>((prefix + "linear").c_str(), {channels, width}),
      read_norm<T>(call, prefix, channels),
      call->optional<double>((prefix + "saved").c_str(), {channels + 1, width + kSavedColumns})};
}

// The same for a backward pass, which needs what the forward pass saved.
template <class T>
LayerGradient<T> read_layer_gradient(Arguments* call, const std::string& prefix, int64_t channels,
                                     int64_t width) {
  const auto name = [&](const char* field) { return "grad_" + prefix + field; };
  call->require(call->is_given((prefix + "saved").c_str()), "the saved statistics are given");
  return {read_layer<T>(call, prefix, channels, width),
          call->tensor<T>(name("linear").c_str(), {channels, width}),
          call->tensor<T>(name("weight").c_str(), {channels}),
          call->tensor<T>(name("bias").c_str(), {channels})};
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
