// Folding a batch norm into the linear layer before it.
//
// The statistics of z = w . x need only sums over the rows x. A layer's `moments` are
// [channels + 1, width + 1]: for each channel the sum of z [x; 1], and last the sum of [x; 1].
// They add over blocks and ranks, and are all that the backward pass needs of the batch.
#pragma once

#include "common/batch_norm.h"

namespace rx {

// A channel's output is scale (w . x) + shift.
struct Affine {
  double scale, shift;
};

// What the backward pass needs of a channel, besides its moments.
struct Normalization {
  Statistics statistics;
  Affine affine;
};

constexpr int kSavedColumns = 1 + sizeof(Normalization) / sizeof(double);

template <class T>
struct NormedLinear {
  int64_t channels, width;
  const T* linear;  // [channels, width]
  Norm<T> norm;
  // For the backward pass, or null: each row of the moments, then its Normalization.
  double* saved;

  RX_HOST_DEVICE const T* row(int64_t c) const { return linear + c * width; }
  RX_HOST_DEVICE double* saved_row(int64_t c) const { return saved + c * (width + kSavedColumns); }
  RX_HOST_DEVICE Normalization& saved_norm(int64_t c) const {
    return *reinterpret_cast<Normalization*>(saved_row(c) + width + 1);
  }

  // `moments` is null in evaluation, here and below.
  RX_HOST_DEVICE double rows(const double* moments) const {
    return moments ? moments[(channels + 1) * (width + 1) - 1] : 0;
  }

  template <class Team>
  RX_HOST_DEVICE double sum_of_squares(Team team, int64_t c, const double* moments) const {
    const double* own = moments + c * (width + 1);
    double sum = 0;
    for (int j = team.rank(); j < width; j += Team::kSize) sum += row(c)[j] * own[j];
    return team.sum(sum);
  }

  RX_HOST_DEVICE Normalization normalization(int64_t c, double squares, const double* moments,
                                             const Running<T>& running) const {
    const T weight = norm.weight[c], bias = norm.bias[c];
    const Statistics s =
        has_statistics(rows(moments))
            ? Statistics::from_sums(moments[c * (width + 1) + width], squares, rows(moments))
            : running[c];
    const double scale = weight * s.inverse_deviation(norm.eps);
    return {s, {scale, bias - s.mean * scale}};
  }

  // Records what channel c used, for the backward pass and in the running statistics.
  RX_HOST_DEVICE void save(int64_t c, const Normalization& used, const double* moments,
                           const Running<T>& running) const {
    running.track(c, used.statistics, rows(moments));
    if (saved) saved_norm(c) = used;
    if (saved && c == 0) saved_norm(channels) = {};
  }

  // For each row c up to and including `channels`.
  template <class Team>
  RX_HOST_DEVICE void save_moments(Team team, int64_t c, const double* moments) const {
    for (int j = team.rank(); saved && j <= width; j += Team::kSize)
      saved_row(c)[j] = moments ? moments[c * (width + 1) + j] : 0;
  }

  // All of the above, for one channel.
  template <class Team>
  RX_HOST_DEVICE Affine fold(Team team, int64_t c, const double* moments,
                             const Running<T>& running) const {
    const double squares = moments ? sum_of_squares(team, c, moments) : 0;
    const Normalization used = normalization(c, squares, moments, running);
    if (team.rank() == 0) save(c, used, moments, running);
    save_moments(team, c, moments);
    if (c == 0) save_moments(team, channels, moments);
    return used.affine;
  }
};

// The backward pass starts from `sums`: for one channel, the sum over rows of g [x; 1], where g is
// the gradient of its output.
template <class T>
struct LayerGradient {
  NormedLinear<T> layer;
  T* grad_linear;
  T* grad_weight;
  T* grad_bias;

  RX_HOST_DEVICE Affine affine(int64_t c) const { return layer.saved_norm(c).affine; }

  // Writes the norm's gradients. `along` is the sum of g z, and `plain` that of g.
  RX_HOST_DEVICE NormGradient<double> write_norm(int64_t c, double along, double plain) const {
    const Statistics s = layer.saved_norm(c).statistics;
    const GradientSums<double> sums{along - plain * s.mean, plain};
    grad_weight[c] = sums.centered * s.inverse_deviation(layer.norm.eps);
    grad_bias[c] = plain;
    return layer.norm.gradient(s, c, sums, layer.saved_row(layer.channels)[layer.width]);
  }

  RX_HOST_DEVICE void write_linear(int64_t c, int64_t j, double sum, double scale,
                                   const NormGradient<double>& norm) const {
    const double sum_of_x = layer.saved_row(layer.channels)[j];
    const double centered = layer.saved_row(c)[j] - layer.saved_norm(c).statistics.mean * sum_of_x;
    grad_linear[c * layer.width + j] = sum * scale + norm.offset * sum_of_x + norm.slope * centered;
  }

  // Both for one channel, whose columns the members of a team split.
  template <class Team>
  RX_HOST_DEVICE NormGradient<double> write(Team team, int64_t c, const double* sums) const {
    double along = 0;
    for (int64_t j = team.rank(); j < layer.width; j += Team::kSize)
      along += sums[j] * layer.row(c)[j];
    const NormGradient<double> norm = write_norm(c, team.sum(along), sums[layer.width]);
    const double scale = affine(c).scale;
    for (int64_t j = team.rank(); j < layer.width; j += Team::kSize)
      write_linear(c, j, sums[j], scale, norm);
    return norm;
  }

  // Adds to one row's gradient what comes through the batch's statistics.
  RX_HOST_DEVICE void add_through_statistics(const NormGradient<double>* norms, const T* x,
                                             T* grad) const {
    for (int64_t c = 0; c < layer.channels; ++c) {
      T centered = -T(layer.saved_norm(c).statistics.mean);
      for (int64_t j = 0; j < layer.width; ++j) centered += layer.row(c)[j] * x[j];
      const T grad_z = T(norms[c].slope) * centered + T(norms[c].offset);
      for (int64_t j = 0; j < layer.width; ++j) grad[j] += grad_z * layer.row(c)[j];
    }
  }
};

}  // namespace rx
