// A team takes a query, and its members the channels.
#pragma once

#include "kernels/interpolate.h"

namespace rx {

// A slot's weight over the first's, which is the largest, so that no scale overflows.
template <class T>
RX_HOST_DEVICE T relative_weight(const Stencils<T>& in, int64_t row, int64_t slot) {
  const int64_t index = in.indices[row * in.k + slot];
  if (index < 0 || index >= in.size) return 0;
  const T nearest = in.distances[row * in.k], own = in.distances[row * in.k + slot];
  return own == 0 ? 1 : nearest / own;
}

template <class T>
void interpolate(const Context& context, const Interpolate<T>& args) {
  for_each_team(
      context, args.in.batch * args.in.queries, RX_LAMBDA(Team team, int64_t row) {
        constexpr int kAtOnce = 3;
        const Stencils<T>& in = args.in;
        T* __restrict const out = args.output + row * in.channels;
        T total = 0;
        for (int64_t slot = 0; slot < in.k; ++slot) total += relative_weight(in, row, slot);
        const T* const nearest = in.source(row, 0);
        for (int64_t first = 0; first < in.k; first += kAtOnce) {
          T w[kAtOnce];
          const T* v[kAtOnce];
          for (int j = 0; j < kAtOnce; ++j) {
            const bool exists = first + j < in.k;
            w[j] = exists && nearest ? relative_weight(in, row, first + j) / total : 0;
            if (exists && team.rank() == 0) args.weights[row * in.k + first + j] = w[j];
            const T* const source = w[j] == 0 ? nullptr : in.source(row, first + j);
            v[j] = source ? source : nearest;
          }
          for (int64_t c = team.rank(), channels = in.channels; c < channels; c += Team::kSize) {
            const T sum = nearest ? w[0] * v[0][c] + w[1] * v[1][c] + w[2] * v[2][c] : 0;
            out[c] = first == 0 ? sum : out[c] + sum;
          }
        }
      });
}
RX_INSTANTIATE(interpolate, Interpolate)

template <class T>
void interpolate_backward(const Context& context, const InterpolateBackward<T>& args) {
  const int64_t k = args.in.k, channels = args.in.channels;
  scatter_rows<true>(
      context, args.in.batch, args.in.queries * k, args.in.size, channels, args.grad_values,
      RX_LAMBDA(int64_t cell, int64_t) { return args.in.indices[cell]; },
      RX_LAMBDA(int64_t, int64_t cell, int64_t c) {
        return args.weights[cell] * args.grad_output[cell / k * channels + c];
      });
  if (!args.grad_distances) return;
  for_each_team(
      context, args.in.batch * args.in.queries, RX_LAMBDA(Team team, int64_t row) {
        const T *const weights = args.weights + row * k, *const distances =
                                                             args.in.distances + row * k;
        const T *const grad = args.grad_output + row * channels, *const nearest =
                                                                     args.in.source(row, 0);
        T* const out = args.grad_distances + row * k;
        T mean = 0;
        for (int64_t slot = 0; slot < k; ++slot) {
          const T* const source = nearest ? args.in.source(row, slot) : nullptr;
          T own = 0;
          for (int64_t c = team.rank(); source && c < channels; c += Team::kSize)
            own += grad[c] * (source[c] - nearest[c]);
          own = team.sum(own);
          mean += weights[slot] * own;
          if (team.rank() == 0) out[slot] = own;
        }
        for (int64_t slot = 0; team.rank() == 0 && slot < k; ++slot)
          out[slot] = distances[0] == 0 ? 0 : (mean - out[slot]) * weights[slot] / distances[slot];
      });
}
RX_INSTANTIATE(interpolate_backward, InterpolateBackward)

}  // namespace rx
