// The lift's backward pass, in two sweeps over the rows: the output layer's sums, and then the
// hidden layer's, which depend on them. Only each (bin, channel)'s argmax has a gradient, which is
// 64 rank-one updates a bin in place of a product.
#include "cpu/lift_block.h"
#include "cpu/parallel.h"
#include "cpu/ranks.h"
#include "cpu/team.h"

namespace rx {
namespace {

// The argmax and gradient of each channel, in a few of a block's bins. A channel with no argmax
// takes the bin's first row and a gradient of 0, which is cheaper than a branch.
template <class T>
struct Maxima {
  static constexpr int kMostBins = 16;
  int bins = 0;
  alignas(64) int32_t rows[kMostBins][kLifted];  // where each starts in the block's h
  alignas(64) T grads[kMostBins][kLifted];
};

template <class T, class Body>
RX_HOST_DEVICE void for_each_maxima(const LiftPoolBackward<T>& args, const LiftBlock<T>& block,
                                    Body body) {
  const Bins& bins = args.rows.bins;
  Maxima<T> maxima;
  for (int i = 0; i < block.queries; ++i)
    for (int64_t s = 0; s < bins.count; ++s) {
      const int64_t q = block.first_query + i, cell = q * bins.count + s;
      const int start = block.starts[i], filled = block.starts[i + 1] - start;
      const int first = bins.edge(q, s);
      if (first >= bins.edge(q, s + 1) || first >= filled) continue;
      const uint8_t* argmax = args.argmax + cell * kLifted;
      const T* grad = args.grad_lifted(cell);
      for (int c = 0; c < kLifted; ++c) {
        const int slot = argmax[c];
        const T given = grad[c];
        maxima.rows[maxima.bins][c] = (start + (slot < filled ? slot : first)) * kHidden;
        maxima.grads[maxima.bins][c] = slot < filled ? given : 0;
      }
      if (++maxima.bins < maxima.kMostBins) continue;
      body(maxima);
      maxima.bins = 0;
    }
  if (maxima.bins > 0) body(maxima);
}

// Fills sums [kLifted, kHidden + 1] with each channel's gradients times [h; 1].
template <class T>
void sum_output_gradient(const Context& context, const LiftPoolBackward<T>& args,
                         const Folded<T>& hidden, double* sums) {
  constexpr int W = kLanes<T>, kVectors = kHidden / W;
  const auto add_range = [&](int64_t begin, int64_t end, double* totals) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
    const T* const h = block->h;
    alignas(64) T grad_weights[kLifted * kHidden] = {}, grad_bias[kLifted] = {};
    const auto flush = [&] {
      for (int c = 0; c < kLifted; ++c) {
        double* row = totals + c * (kHidden + 1);
        for (int j = 0; j < kHidden; ++j) row[j] += std::exchange(grad_weights[c * kHidden + j], 0);
        row[kHidden] += std::exchange(grad_bias[c], 0);
      }
    };
    for (int blocks = 1; block->advance(); ++blocks) {
      for_each_maxima(args, *block, [&](const Maxima<T>& maxima) {
        for (int n = 0; n < maxima.bins; ++n)
          for (int c = 0; c < kLifted; ++c) grad_bias[c] += maxima.grads[n][c];
        for (int c = 0; c < kLifted; ++c) {
          Vec<T> sum[kVectors];
          for (int v = 0; v < kVectors; ++v) sum[v] = load(grad_weights + c * kHidden + v * W);
          for (int n = 0; n < maxima.bins; ++n)
            for (int v = 0; v < kVectors; ++v)
              sum[v] = multiply_add(splat(maxima.grads[n][c]), load(h + maxima.rows[n][c] + v * W),
                                    sum[v]);
          for (int v = 0; v < kVectors; ++v) store(grad_weights + c * kHidden + v * W, sum[v]);
        }
      });
      if (blocks % 32 == 0) flush();
    }
    flush();
  };
  parallel_sum(context.threads, args.rows.bins.queries, lift_grain(args.rows),
               kLifted * (kHidden + 1), sums, add_range);
}

// What comes to h through the output layer's statistics is an affine function of h. Fills `slope`
// [kHidden + 1, kHidden] with it, the constant term last.
template <class T>
void gradient_through_statistics(const NormedLinear<T>& output, const NormGradient<double>* norms,
                                 T* slope) {
  alignas(64) T factors[kLifted * (kHidden + 1)];
  for (int c = 0; c < kLifted; ++c) {
    T* row = factors + c * (kHidden + 1);
    for (int i = 0; i < kHidden; ++i) row[i] = T(norms[c].slope) * output.row(c)[i];
    row[kHidden] = norms[c].offset - norms[c].slope * output.saved_norm(c).statistics.mean;
  }
  multiply<kHidden, 3>(Strided<T>{factors, 1, kHidden + 1}, output.linear, kHidden + 1, kLifted,
                       [&](int i, int j, Vec<T> v) { store(slope + i * kHidden + j, v); });
}

// Fills sums [width + 1, kHidden] with [x; 1] times the gradient of h before its ReLU, and adds to
// the features' gradient.
template <class Factor, class T>
void sum_hidden_gradient(const Context& context, const LiftPoolBackward<T>& args,
                         const Folded<T>& hidden, const NormGradient<double>* norms, double* sums) {
  constexpr int W = kLanes<T>, kVectors = kHidden / W;
  alignas(64) T weights[kLifted * kHidden], slope[(kHidden + 1) * kHidden] = {};
  for (int c = 0; c < kLifted; ++c) {
    const T scale = args.output.affine(c).scale;
    for (int j = 0; j < kHidden; ++j)
      weights[c * kHidden + j] = args.output.layer.row(c)[j] * scale;
  }
  if (args.training) gradient_through_statistics(args.output.layer, norms, slope);

  const auto add_range = [&](int64_t begin, int64_t end, double* totals) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
    const RowMultiplier<Factor, kHidden, kHidden> times_slope(slope, LiftBlock<T>::kCapacity);
    const Buffer<T> buffer(LiftBlock<T>::kCapacity * kHidden);
    T *const grad_h = buffer.get(), *const h = block->h;
    while (block->advance()) {
      if (args.training)
        times_slope(h, block->size, [&](int r, int c, Vec<T> v) {
          store(grad_h + r * kHidden + c, v + load(slope + kHidden * kHidden + c));
        });
      else
        std::fill_n(grad_h, block->size * kHidden, 0);
      for_each_maxima(args, *block, [&](const Maxima<T>& maxima) {
        // A channel at a time, so that successive updates go to different rows.
        for (int c = 0, bins = maxima.bins; c < kLifted; ++c) {
          Vec<T> row[kVectors];
          for (int v = 0; v < kVectors; ++v) row[v] = load(weights + c * kHidden + v * W);
          for (int n = 0; n < bins; ++n) {
            const Vec<T> grad = splat(maxima.grads[n][c]);
            T* const to = grad_h + maxima.rows[n][c];
            for (int v = 0; v < kVectors; ++v)
              store(to + v * W, multiply_add(grad, row[v], load(to + v * W)));
          }
        }
      });
      block->backward(grad_h, totals, args.grad_features);
    }
  };
  parallel_sum(context.threads, args.rows.bins.queries, lift_grain(args.rows),
               (args.rows.width + 1) * kHidden, sums, add_range);
}

}  // namespace

template <class T>
void lift_pool_backward(const Context& context, const LiftPoolBackward<T>& args) {
  const Rows<T>& rows = args.rows;
  const int width = rows.width;
  const Folded<T> hidden(args.hidden.layer, [&](int c) { return args.hidden.affine(c); });
  if (args.grad_features)
    std::fill_n(args.grad_features, rows.bins.queries * rows.bins.k * width, 0);
  double output_sums[kLifted * (kHidden + 1)], hidden_sums[(kMaxLiftWidth + 1) * kHidden];
  sum_output_gradient(context, args, hidden, output_sums);

  NormGradient<double> norms[kLifted];
  for (int c = 0; c < kLifted; ++c)
    norms[c] = args.output.write(Team{}, c, output_sums + c * (kHidden + 1));
  if (args.training) sum_over_ranks(context, &norms[0].slope, 2 * kLifted);
  with_factor_type<T>(args.autocast, [&](auto factor) {
    sum_hidden_gradient<decltype(factor)>(context, args, hidden, norms, hidden_sums);
  });
  for (int c = 0; c < kHidden; ++c) {
    double column[kMaxLiftWidth + 1];
    for (int f = 0; f <= width; ++f) column[f] = hidden_sums[f * kHidden + c];
    norms[c] = args.hidden.write(Team{}, c, column);
  }
  if (!args.training || !args.grad_features) return;
  sum_over_ranks(context, &norms[0].slope, 2 * kHidden);
  parallel_ranges(
      context.threads, rows.bins.queries, lift_grain(rows), [&](int64_t begin, int64_t end) {
        for (int64_t q = begin; q < end; ++q)
          for (int j = 0; j < rows.bins.filled(q); ++j) {
            const int64_t at = (q * rows.bins.k + j) * width;
            args.hidden.add_through_statistics(norms, rows.features + at, args.grad_features + at);
          }
      });
}
RX_INSTANTIATE(lift_pool_backward, LiftPoolBackward)

}  // namespace rx
