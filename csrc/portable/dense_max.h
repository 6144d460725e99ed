// Only one point of a cloud has each channel's maximum, so the gradients are a row's worth for each
// and not a product over all points.
#pragma once

#include "kernels/dense_max.h"

namespace rx {

template <class T>
void fold_batch_norm(const Context& context, const FoldBatchNorm<T>& args) {
  if (args.running.batches)
    for_each(context, 1, RX_LAMBDA(int64_t) { args.running.count_batch(); });
  for_each_team(
      context, args.layer.channels, RX_LAMBDA(Team team, int64_t c) {
        const NormedLinear<T>& layer = args.layer;
        const Affine own = layer.fold(team, c, args.moments, args.running);
        const T scale = own.scale;
        for (int64_t j = team.rank(); j < layer.width; j += Team::kSize)
          args.matrix[c * layer.width + j] = layer.row(c)[j] * scale;
        if (team.rank() == 0) args.shift[c] = own.shift;
      });
}
RX_INSTANTIATE(fold_batch_norm, FoldBatchNorm)

template <class T>
void dense_max_backward(const Context& context, const DenseMaxBackward<T>& args) {
  const int64_t width = args.width, channels = args.channels;
  double* const all_sums = context.scratch<double>(channels * (width + 1));
  for_each_team(
      context, channels, RX_LAMBDA(Team team, int64_t c) {
        double* sums = all_sums + c * (width + 1);
        for (int64_t f = team.rank(); f < width; f += Team::kSize) sums[f] = 0;
        double plain = 0;
        for (int64_t b = 0; b < args.batch; ++b) {
          const int64_t row = args.argmax[b * channels + c];
          if (row < 0 || row >= args.size) continue;
          const T grad = args.grad_largest[b * channels + c];
          const T* x = args.values + ((args.items == 1 ? 0 : b) * args.size + row) * width;
          for (int64_t f = team.rank(); f < width; f += Team::kSize) sums[f] += grad * x[f];
          plain += grad;
        }
        if (team.rank() == 0) sums[width] = plain;
        team.sync();
        const NormGradient<double> norm = args.gradient.write(team, c, sums);
        if (team.rank() == 0) reinterpret_cast<NormGradient<double>*>(args.norm_gradient)[c] = norm;
      });
  scatter_rows<true>(
      context, args.items, args.items == 1 ? args.batch * channels : channels, args.size, width,
      args.grad_values, RX_LAMBDA(int64_t cell, int64_t) { return args.argmax[cell]; },
      RX_LAMBDA(int64_t b, int64_t cell, int64_t f) {
        const int64_t c = args.items == 1 ? cell % channels : cell - b * channels;
        return args.grad_largest[cell] * args.matrix[c * width + f];
      });
}
RX_INSTANTIATE(dense_max_backward, DenseMaxBackward)

}  // namespace rx
