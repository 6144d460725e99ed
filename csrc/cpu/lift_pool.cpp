// The lift fused with bin max-pooling. A LiftBlock's outputs are pooled while still in cache; the
// bias and ReLU commute with max, so they are applied to the maxima alone. Backward, only each
// (bin, channel)'s argmax has a gradient, which is 64 rank-one updates a bin in place of a product.
#include "cpu/lift_moments.h"
#include "cpu/ranks.h"
#include "cpu/team.h"

namespace rx {
namespace {

// Pools slots [begin, end) of one query's outputs z, which is at least one row.
template <class T>
RX_HOST_DEVICE void pool_bin(const T* z, int begin, int end, const T* bias, T* pooled,
                             uint8_t* argmax) {
  using I = Int<T>;
  constexpr int W = kLanes<T>, kVectors = 4;
  alignas(64) I slots[kLifted];
  for (int c = 0; c < kLifted; c += kVectors * W) {
    Vec<T> best[kVectors];
    Vec<I> where[kVectors], slot = splat<I>(begin);
    for (int v = 0; v < kVectors; ++v) {
      best[v] = load(z + begin * kLifted + c + v * W);
      where[v] = slot;
    }
    for (int j = begin + 1; j < end; ++j) {
      slot += 1;
      for (int v = 0; v < kVectors; ++v) {
        const Vec<T> value = load(z + j * kLifted + c + v * W);
        where[v] = value > best[v] ? slot : where[v];
        best[v] = max(best[v], value);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      const Vec<T> top = best[v] + load(bias + c + v * W);
      store(pooled + c + v * W, relu(top));
      store(slots + c + v * W, top <= 0 ? splat<I>(kNoSlot) : where[v]);
    }
  }
  std::copy_n(slots, kLifted, argmax);
}

template <class T>
void pool_lifted(const Context& context, const LiftPool<T>& args, const Folded<T>& hidden,
                 const Folded<T>& output) {
  const Bins& bins = args.rows.bins;
  const T* const weights = output.weights;
  parallel_ranges(
      context.threads, bins.queries, lift_grain(args.rows), [&](int64_t begin, int64_t end) {
        const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
        const Buffer<T> buffer(LiftBlock<T>::kCapacity * kLifted);
        T* const z = buffer.get();
        while (block->advance()) {
          multiply(Strided<T>{block->h, kHidden, 1}, weights, block->size, kHidden, kLifted,
                   [z](int r, int c, Vec<T> v) { store(z + r * kLifted + c, v); });
          for (int i = 0; i < block->queries; ++i) {
            const int64_t q = block->first_query + i;
            const int start = block->starts[i];
            const bool all_finite = are_finite(args.rows.of(q), bins.filled(q) * args.rows.width);
            for (int64_t s = 0; s < bins.count; ++s) {
              const int from = bins.edge(q, s), to = bins.edge(q, s + 1);
              T* const pooled = args.lifted(q * bins.count + s);
              uint8_t* const argmax = args.argmax + (q * bins.count + s) * kLifted;
              if (from >= to) {
                std::fill_n(pooled, kLifted, 0);
                std::fill_n(argmax, kLifted, kNoSlot);
                continue;
              }
              pool_bin(z + start * kLifted, from, to, weights + kHidden * kLifted, pooled, argmax);
              if (!all_finite && !are_finite(args.rows.of(q) + from * args.rows.width,
                                             (to - from) * args.rows.width))
                std::fill_n(pooled, kLifted, not_a_number<T>());
            }
          }
        }
      });
}

constexpr int kOutputSize = kLifted * (kHidden + 1);

// Fills totals with the output layer's sums, [kLifted, kHidden + 1], and then the hidden layer's,
// [width + 1, kHidden].
template <class T>
void sum_sparse_gradient(const Context& context, const LiftPoolBackward<T>& args,
                         const Folded<T>& hidden, double* all_totals) {
  constexpr int W = kLanes<T>, kVectors = kHidden / W;
  const Bins& bins = args.rows.bins;
  alignas(64) T weights[kLifted * kHidden];
  for (int c = 0; c < kLifted; ++c) {
    const T scale = args.output.affine(c).scale;
    for (int j = 0; j < kHidden; ++j)
      weights[c * kHidden + j] = args.output.layer.row(c)[j] * scale;
  }

  const auto add_range = [&](int64_t begin, int64_t end, double* totals) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
    const Buffer<T> buffer(LiftBlock<T>::kCapacity * kHidden);
    T *const grad_h = buffer.get(), *const h = block->h;
    alignas(64) T grad_weights[kLifted * kHidden] = {}, grad_bias[kLifted] = {};
    const auto flush = [&] {
      for (int c = 0; c < kLifted; ++c) {
        double* row = totals + c * (kHidden + 1);
        for (int j = 0; j < kHidden; ++j) row[j] += std::exchange(grad_weights[c * kHidden + j], 0);
        row[kHidden] += std::exchange(grad_bias[c], 0);
      }
    };
    for (int blocks = 1; block->advance(); ++blocks) {
      std::fill_n(grad_h, block->size * kHidden, 0);
      for (int i = 0; i < block->queries; ++i)
        for (int64_t s = 0; s < bins.count; ++s) {
          const int64_t cell = (block->first_query + i) * bins.count + s;
          const uint8_t* argmax = args.argmax + cell * kLifted;
          const T* grad = args.grad_lifted(cell);
          const int filled = block->starts[i + 1] - block->starts[i];
          uint8_t live[kLifted];
          int count = 0;
          for (int c = 0; c < kLifted; ++c) {
            live[count] = c;
            count += argmax[c] < filled;
          }
          for (int n = 0, start = block->starts[i]; n < count; ++n) {
            const int c = live[n], row = (start + argmax[c]) * kHidden;
            const Vec<T> g = splat(grad[c]);
            grad_bias[c] += grad[c];
            for (int v = 0; v < kVectors; ++v) {
              T *to_weights = grad_weights + c * kHidden + v * W, *to_h = grad_h + row + v * W;
              store(to_weights, multiply_add(g, load(h + row + v * W), load(to_weights)));
              store(to_h, multiply_add(g, load(weights + c * kHidden + v * W), load(to_h)));
            }
          }
        }
      for (int i = 0, size = block->size * kHidden; i < size; i += W)
        store(grad_h + i, load(h + i) <= 0 ? Vec<T>{} : load(grad_h + i));
      block->backward(grad_h, totals + kOutputSize, args.grad_features);
      if (blocks % 32 == 0) flush();
    }
    flush();
  };
  parallel_sum(context.threads, bins.queries, lift_grain(args.rows),
               kOutputSize + (args.rows.width + 1) * kHidden, all_totals, add_range);
}

// In training, sum_products(products) gives the layer's input's.
template <class T, class SumProducts>
Folded<T> fold(const Context& context, const NormedLinear<T>& layer, const Running<T>& running,
               bool training, SumProducts sum_products) {
  double products[(kHidden + 1) * (kHidden + 1)], moments[(kLifted + 1) * (kHidden + 1)];
  if (training) {
    sum_products(products);
    multiply_moments(layer, products, moments);
    sum_over_ranks(context, moments, (layer.channels + 1) * (layer.width + 1));
    running.count_batch();
  }
  return {layer,
          [&](int c) { return layer.fold(Team{}, c, training ? moments : nullptr, running); }};
}

}  // namespace

template <class T>
void lift_pool(const Context& context, const LiftPool<T>& args) {
  const Lift<T>& lift = args.lift;
  const Folded<T> hidden =
      fold(context, lift.hidden, lift.hidden_running, args.training,
           [&](double* products) { sum_feature_products(context, args.rows, products); });
  const Folded<T> output =
      fold(context, lift.output, lift.output_running, args.training,
           [&](double* products) { sum_hidden_products(context, args.rows, hidden, products); });
  pool_lifted(context, args, hidden, output);
  if (args.values.channels > 0) bin_pool(context, args.values);
}
RX_INSTANTIATE(lift_pool, LiftPool)

template <class T>
void lift_pool_backward(const Context& context, const LiftPoolBackward<T>& args) {
  const Rows<T>& rows = args.rows;
  const int width = rows.width;
  const Folded<T> hidden(args.hidden.layer, [&](int c) { return args.hidden.affine(c); });
  if (args.grad_features)
    std::fill_n(args.grad_features, rows.bins.queries * rows.bins.k * width, 0);
  double sums[kOutputSize + (kMaxLiftWidth + 1) * kHidden];
  double* const hidden_sums = sums + kOutputSize;
  sum_sparse_gradient(context, args, hidden, sums);

  NormGradient<double> norms[kLifted];
  for (int c = 0; c < kLifted; ++c)
    norms[c] = args.output.write(Team{}, c, sums + c * (kHidden + 1));
  if (args.training) {
    sum_over_ranks(context, &norms[0].slope, 2 * kLifted);
    add_dense_gradient(context, args, hidden, norms, hidden_sums);
  }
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
