// Batch norm of z = w . x needs only x's moments: with M the sum of [x; 1] [x; 1]^T over n rows,
// the sum of z is w . M[last] and that of z^2 is w^T M w. So the norm folds into the weights, and
// its gradient comes back through M. A team takes a channel, in double.
#pragma once

#include "kernels.h"

namespace rx {

// Calls visit(j, the sum over i of factor(i) matrix[i, j]) for each column j, on one member each.
template <class U, class Factor, class Visit>
RX_HOST_DEVICE void combine_rows(Team team, const U* matrix, int64_t rows, int64_t columns,
                                 Factor factor, Visit visit) {
  constexpr int kStrip = Team::kSize == 1 ? 256 : 1;  // a lone thread wants loops to vectorise
  for (int64_t first = team.rank() * kStrip; first < columns; first += Team::kSize * kStrip) {
    const int count = min<int64_t>(kStrip, columns - first);
    double sums[kStrip];
    for (int j = 0; j < count; ++j) sums[j] = 0;
    const U* row = matrix + first;
    int64_t i = 0;
    for (; i + 4 <= rows; i += 4, row += 4 * columns) {
      const double f[4] = {factor(i), factor(i + 1), factor(i + 2), factor(i + 3)};
      for (int j = 0; j < count; ++j)
        sums[j] += (f[0] * row[j] + f[1] * row[columns + j]) +
                   (f[2] * row[2 * columns + j] + f[3] * row[3 * columns + j]);
    }
    for (; i < rows; ++i, row += columns)
      for (int j = 0; j < count; ++j) sums[j] += factor(i) * row[j];
    for (int j = 0; j < count; ++j) visit(first + j, sums[j]);
  }
}

// Calls visit(j, (M w)[j]) for each j up to width.
template <class T, class Visit>
RX_HOST_DEVICE void visit_moment_product(Team team, const NormedLinear<T>& layer, const T* w,
                                         Visit visit) {
  combine_rows(
      team, layer.moments, layer.width, layer.width + 1, [=](int64_t i) { return double(w[i]); },
      visit);
}

template <class T>
RX_HOST_DEVICE double row_count(const NormedLinear<T>& layer) {
  return layer.moments ? layer.moments[(layer.width + 1) * (layer.width + 1) - 1] : 0;
}

template <class T>
RX_HOST_DEVICE Statistics batch_statistics(Team team, const NormedLinear<T>& layer, const T* w) {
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
RX_HOST_DEVICE void absorb_channel_backward(Team team, const AbsorbNormBackward<T>& args, int64_t c,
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
  const double rows = max(row_count(layer), 1.0);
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
        const T* weight = args.layer.weight;
        const auto factor = [=](int64_t c) {
          return i < width ? grad_sums[2 * c + 1] * weight[c * width + i] : grad_sums[2 * c];
        };
        combine_rows(team, weight, channels, width, factor,
                     [=](int64_t j, double sum) { row[j] = sum; });
        if (team.rank() == 0) row[width] = 0;
      });
}
RX_INSTANTIATE(absorb_norm_backward, AbsorbNormBackward)

}  // namespace rx
