// Only one point of a cloud wins each channel, so the gradients are a row's worth for each winner
// and not a product over all points.
#pragma once

#include "kernels.h"

namespace rx {

template <class T>
void dense_max_backward(const Context& context, const DenseMaxBackward<T>& args) {
  const int64_t width = args.width, channels = args.channels;
  for_each_team(
      context, channels, RX_LAMBDA(Team team, int64_t c) {
        double* row = args.grad_folded + c * (width + 1);
        for (int64_t f = team.rank(); f < width; f += Team::kSize) row[f] = 0;
        double grad_bias = 0;
        for (int64_t b = 0; b < args.batch; ++b) {
          const int64_t winner = args.winners[b * channels + c];
          if (winner < 0) continue;
          const T grad = args.grad_largest[b * channels + c];
          const T* x = args.values + (b * args.size + winner) * width;
          for (int64_t f = team.rank(); f < width; f += Team::kSize) row[f] += grad * x[f];
          grad_bias += grad;
        }
        if (team.rank() == 0) row[width] = grad_bias;
      });
  scatter_rows<true>(
      context, args.batch, channels, args.size, width, args.grad_values,
      RX_LAMBDA(int64_t cell, int64_t) { return args.winners[cell]; },
      RX_LAMBDA(int64_t b, int64_t cell, int64_t f) {
        return args.grad_largest[cell] * T(args.folded[(cell - b * channels) * (width + 1) + f]);
      });
}
RX_INSTANTIATE(dense_max_backward, DenseMaxBackward)

}  // namespace rx
