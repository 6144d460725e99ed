#pragma once

#include "common/arguments.h"

namespace rx {

// Rows of any dtype. Index -1 gives zeros, and any other outside the cloud is an error.
template <class T>
struct Gather {
  Arguments* call;
  int64_t batch = call->size("values", 0);
  int64_t size = call->size("values", 1, 0, INT64_MAX);
  int64_t channels = call->size("values", 2);
  int64_t count = call->size("indices", 1, 0, INT64_MAX);
  int64_t row_bytes = channels * call->item_bytes("values");
  const char* values = call->tensor<char>("values", {batch, size, channels});
  const int64_t* indices = call->tensor<int64_t>("indices", {batch, count});
  char* rows = read_rows();

  char* read_rows() const {
    call->require(channels * call->item_bytes("rows") == row_bytes, "rows are as wide as values");
    return call->tensor<char>("rows", {batch, count, channels});
  }
};
RX_KERNEL(gather, Gather);

template <class T>
struct GatherBackward {
  Arguments* call;
  int64_t batch = call->size("grad_values", 0);
  int64_t size = call->size("grad_values", 1, 0, INT64_MAX);
  int64_t channels = call->size("grad_values", 2);
  int64_t count = call->size("indices", 1, 0, INT64_MAX);
  const int64_t* indices = call->tensor<int64_t>("indices", {batch, count});
  const T* grad_rows = call->tensor<T>("grad_rows", {batch, count, channels});
  T* grad_values = call->tensor<T>("grad_values", {batch, size, channels});
};
RX_KERNEL(gather_backward, GatherBackward);

}  // namespace rx
