#pragma once

#include "kernels/cloud.h"

namespace rx {

// The clouds' trees, in the back end's own layout, for Search::trees.
template <class T>
struct BuildIndex {
  Arguments* call;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_cloud<T>(call, batch);
  char* trees =
      reinterpret_cast<char*>(call->tensor<uint8_t>("trees", {index_bytes(batch, points)}));
};
RX_KERNEL(build_index, BuildIndex);

}  // namespace rx
