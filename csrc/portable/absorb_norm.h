// Batch norm of z = w . x needs only x's moments: with M the sum of [x; 1] [x; 1]^T over n rows,
// the sum of z is w . M[last] and that of z^2 is w^T M w. So the norm folds into the weights, and
// its gradient comes back through M. A team takes a channel, in double.
#pragma once

#include "kernels.h"

namespace rx {

// Calls visit(j, (M w)[j]) for each j up to width, on one member each.
template <class T, class Visit>
RX_SHARED void visit_moment_product(Team team, const NormedLinear<T>& layer, const T* w,
                                    Visit visit) {
  constexpr int kStrip = Team::kSize == 1 ? 16 : 1;  // a lone thread wants a vector's worth
  const int64_t size = layer.width + 1;
  int64_t j = team.rank() * kStrip;
  for (; j + kStrip <= size; j += Team::kSize * kStrip) {
    double sums[kStrip] = {};
    for (int64_t i = 0; i < layer.width; ++i)
      for (int s = 0; s < kStrip; ++s) sums[s] += w[i] * layer.moments[i * size + j + s];
    for (int s = 0; s < kStrip; ++s) visit(j + s, sums[s]);
  }
  for (; j < size; ++j) {
    double sum = 0;
    for (int64_t i = 0; i < layer.width; ++i) sum += w[i] * layer.moments[i * size + j];
    visit(j, sum);
  }
}

template <class T>
RX_SHARED double row_count(const NormedLinear<T>& layer) {
  return layer.moments ? layer.moments[(layer.width + 1) * (layer.width + 1) - 1] : 0;
}

template <class T>
RX_SHARED Statistics batch_statistics(Team team, const NormedLinear<T>& layer, const T* w) {
  double sum = 0, squares = 0;
  visit_moment_product(team, layer, w, [&](int64_t j, double product) {
    if (j < layer.width)
      squares += w[j] * product;
    else
      sum = product;
  });
  return Statistics::from_sums(team.sum(sum), team.sum(squares), row_count(layer));
}

template <class T>
void absorb_norm(const Context& context, const AbsorbNorm<T>& args) {
  for_each_team(
      context, args.layer.channels, RX_LAMBDA(Team team, int64_t c) {
        const NormedLinear<T>& layer = args.layer;
        const T* w = layer.weight + c * layer.width;
        const Statistics s = layer.moments ? batch_statistics(team, layer, w) : args.running[c];
        const double scale = layer.norm.scale(s, c);
        double* folded = args.folded + c * (layer.width + 1);
        for (int64_t j = team.rank(); j < layer.width; j += Team::kSize) folded[j] = w[j] * scale;
        if (team.rank() > 0) return;
        folded[layer.width] = layer.norm.bias[c] - s.mean * scale;
        s.store(args.statistics, layer.channels, c);
        if (c == 0) args.statistics[2 * layer.channels] = row_count(layer);
      });
}
RX_INSTANTIATE(absorb_norm, AbsorbNorm)

// Writes channel c's gradients, and in training grad_sums[2]: those of the sums of z and of z^2.
template <class T>
RX_SHARED void absorb_channel_backward(Team team, const AbsorbNormBackward<T>& args, int64_t c,
                                       double* grad_sums) {
  const NormedLinear<T>& layer = args.layer;
  const int64_t width = layer.width;
  const T* w = layer.weight + c * width;
  const double* grad = args.grad_folded + c * (width + 1);
  const Statistics s = Statistics::load(args.statistics, layer.channels, c);
  const double scale = layer.norm.scale(s, c), inverse = s.inverse_deviation(layer.norm.eps);

  double along = 0;
  for (int64_t j = team.rank(); j < width; j += Team::kSize) along += grad[j] * w[j];
  const double grad_scale = team.sum(along) - grad[width] * s.mean;
  if (team.rank() == 0) args.grad_gain[c] = grad_scale * inverse, args.grad_bias[c] = grad[width];
  T* grad_w = args.grad_weight + c * width;
  if (!layer.moments) {
    for (int64_t j = team.rank(); j < width; j += Team::kSize) grad_w[j] = grad[j] * scale;
    return;
  }
  const double rows = greater(row_count(layer), 1.0);
  const double grad_squares = -0.5 * grad_scale * scale * inverse * inverse / rows;
  const double grad_sum = -grad[width] * scale / rows - 2 * s.mean * grad_squares;
  if (team.rank() == 0) grad_sums[0] = grad_sum, grad_sums[1] = grad_squares;
  const double* sums_of_x = layer.moments + width * (width + 1);
  visit_moment_product(team, layer, w, [&](int64_t j, double product) {
    if (j < width)
      grad_w[j] = grad[j] * scale + grad_sum * sums_of_x[j] + 2 * grad_squares * product;
  });
}

template <class T>
void absorb_norm_backward(const Context& context, const AbsorbNormBackward<T>& args) {
  const int64_t channels = args.layer.channels, width = args.layer.width;
  double* grad_sums = args.layer.moments ? context.scratch<double>(2 * channels) : nullptr;
  for_each_team(
      context, channels, RX_LAMBDA(Team team, int64_t c) {
        absorb_channel_backward(team, args, c, grad_sums ? grad_sums + 2 * c : nullptr);
      });
  if (!grad_sums) return;
  // Row i of M's gradient. The count has none, and the sums of x take theirs in the last row.
  for_each_team(
      context, width + 1, RX_LAMBDA(Team team, int64_t i) {
        double* row = args.grad_moments + i * (width + 1);
        for (int64_t j = team.rank(); j <= width; j += Team::kSize) row[j] = 0;
        for (int64_t c = 0; c < channels; ++c) {
          const T* w = args.layer.weight + c * width;
          const double factor = i < width ? grad_sums[2 * c + 1] * w[i] : grad_sums[2 * c];
          for (int64_t j = team.rank(); j < width; j += Team::kSize) row[j] += factor * w[j];
        }
      });
}
RX_INSTANTIATE(absorb_norm_backward, AbsorbNormBackward)

}  // namespace rx
