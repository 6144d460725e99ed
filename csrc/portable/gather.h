// Each picked row's gradient is added to the row that it came from.
#pragma once

#include "kernels/gather.h"

namespace rx {

template <class T>
void gather_backward(const Context& context, const GatherBackward<T>& args) {
  scatter_rows<true>(
      context, args.batch, args.count, args.size, args.channels, args.grad_values,
      RX_LAMBDA(int64_t cell, int64_t) { return args.indices[cell]; },
      RX_LAMBDA(int64_t, int64_t cell, int64_t c) {
        return args.grad_rows[cell * args.channels + c];
      });
}
RX_INSTANTIATE(gather_backward, GatherBackward)

}  // namespace rx
