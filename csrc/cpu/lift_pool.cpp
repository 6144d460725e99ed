// The lift fused with bin max-pooling. A LiftBlock's outputs are pooled while still in cache; the
// bias and ReLU commute with max, so they are applied to the maxima alone. Backward, only each
// (bin, channel)'s winner has a gradient, which is 64 rank-one updates a bin in place of a product.
#include "cpu/lift_block.h"
#include "cpu/parallel.h"

namespace rx {
namespace {

// Pools slots [begin, end) of one query's outputs z, which is at least one row.
template <class T>
RX_HOST_DEVICE void pool_bin(const T* z, int begin, int end, const T* bias, T* pooled,
                             uint8_t* winners) {
  using I = Int<T>;
  constexpr int W = kLanes<T>, kVectors = 4;
  alignas(64) I slots[kLifted];
  for (int c = 0; c < kLifted; c += kVectors * W) {
    Vec<T> best[kVectors];
    Vec<I> winner[kVectors], slot = splat<I>(begin);
    for (int v = 0; v < kVectors; ++v)
      best[v] = load(z + begin * kLifted + c + v * W), winner[v] = slot;
    for (int j = begin + 1; j < end; ++j) {
      slot += 1;
      for (int v = 0; v < kVectors; ++v) {
        const Vec<T> value = load(z + j * kLifted + c + v * W);
        winner[v] = value > best[v] ? slot : winner[v];
        best[v] = max(best[v], value);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      const Vec<T> top = best[v] + load(bias + c + v * W);
      store(pooled + c + v * W, relu(top));
      store(slots + c + v * W, top <= 0 ? splat<I>(kNoWinner) : winner[v]);
    }
  }
  std::copy_n(slots, kLifted, winners);
}

}  // namespace

template <class T>
void lift_pool(const Context& context, const LiftPool<T>& args) {
  const Bins& bins = args.rows.bins;
  alignas(64) T weights[(kHidden + 1) * kLifted];
  transpose(weights, args.output, kLifted, kHidden + 1);

  parallel_ranges(
      context.threads, bins.queries, lift_grain(args.rows), [&](int64_t begin, int64_t end) {
        const auto block = std::make_unique<LiftBlock<T>>(args.rows, args.hidden, begin, end);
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
              T* const pooled = args.pooled + (q * bins.count + s) * kLifted;
              uint8_t* const winners = args.winners + (q * bins.count + s) * kLifted;
              if (from >= to) {
                std::fill_n(pooled, kLifted, 0), std::fill_n(winners, kLifted, kNoWinner);
                continue;
              }
              pool_bin(z + start * kLifted, from, to, weights + kHidden * kLifted, pooled, winners);
              if (!all_finite && !are_finite(args.rows.of(q) + from * args.rows.width,
                                             (to - from) * args.rows.width))
                std::fill_n(pooled, kLifted, not_a_number<T>());
            }
          }
        }
      });
}
RX_INSTANTIATE(lift_pool, LiftPool)

template <class T>
void lift_pool_backward(const Context& context, const LiftPoolBackward<T>& args) {
  constexpr int W = kLanes<T>, kVectors = kHidden / W, kOutputSize = kLifted * (kHidden + 1);
  const Bins& bins = args.rows.bins;
  const int width = args.rows.width;
  alignas(64) T weights[kLifted * kHidden];
  for (int c = 0; c < kLifted; ++c)
    std::copy_n(args.output + c * (kHidden + 1), kHidden, weights + c * kHidden);

  const auto add_range = [&](int64_t begin, int64_t end, double* totals) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, args.hidden, begin, end);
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
          const int64_t cell = ((block->first_query + i) * bins.count + s) * kLifted;
          const uint8_t* winners = args.winners + cell;
          const T* grad = args.grad_pooled + cell;
          uint8_t live[kLifted];
          int count = 0;
          for (int c = 0; c < kLifted; ++c) live[count] = c, count += winners[c] != kNoWinner;
          for (int n = 0, start = block->starts[i]; n < count; ++n) {
            const int c = live[n], row = (start + winners[c]) * kHidden;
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
  double totals[kOutputSize + (kMaxLiftWidth + 1) * kHidden];
  parallel_sum(context.threads, bins.queries, lift_grain(args.rows),
               kOutputSize + (width + 1) * kHidden, totals, add_range);
  std::copy_n(totals, kOutputSize, args.grad_output);
  transpose(args.grad_hidden, totals + kOutputSize, width + 1, kHidden);
}
RX_INSTANTIATE(lift_pool_backward, LiftPoolBackward)

}  // namespace rx
