// Each bin's gradient goes to its argmax, which differs from channel to channel.
#pragma once

#include "kernels/bin_pool.h"

namespace rx {

template <class T>
void bin_pool_backward(const Context& context, const BinPoolBackward<T>& args) {
  scatter_rows<false>(
      context, args.batch, args.cells, args.size, args.channels, args.grad_values,
      RX_LAMBDA(int64_t cell, int64_t c) { return args.argmax[cell * args.channels + c]; },
      RX_LAMBDA(int64_t, int64_t cell, int64_t c) {
        return args.grad_pooled[cell * args.stride + c];
      });
}
RX_INSTANTIATE(bin_pool_backward, BinPoolBackward)

}  // namespace rx
