// Each bin's gradient goes to its winner, which differs from channel to channel.
#pragma once

#include "kernels.h"

namespace rx {

template <class T>
void bin_pool_backward(const Context& context, const BinPoolBackward<T>& args) {
  scatter_rows<false>(
      context, args.batch, args.cells, args.size, args.channels, args.grad_values,
      RX_LAMBDA(int64_t cell, int64_t c) { return args.winners[cell * args.channels + c]; },
      RX_LAMBDA(int64_t, int64_t cell, int64_t c) {
        return args.grad_pooled[cell * args.channels + c];
      });
}
RX_INSTANTIATE(bin_pool_backward, BinPoolBackward)

}  // namespace rx
