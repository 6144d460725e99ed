// The lift fused with bin max-pooling. A LiftBlock's outputs are pooled while still in cache; the
// bias and ReLU commute with max, so they are applied to the maxima alone.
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

template <class Factor, class T>
void pool_lifted(const Context& context, const LiftPool<T>& args, const Folded<T>& hidden,
                 const Folded<T>& output) {
  const Bins& bins = args.rows.bins;
  const T* const weights = output.weights;
  parallel_ranges(
      context.threads, bins.queries, lift_grain(args.rows), [&](int64_t begin, int64_t end) {
        const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
        const Buffer<T> buffer(LiftBlock<T>::kCapacity * kLifted);
        T* const z = buffer.get();
        const RowMultiplier<Factor, kHidden, kLifted> times_weights(weights,
                                                                    LiftBlock<T>::kCapacity);
        while (block->advance()) {
          times_weights(block->h, block->size,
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
  with_factor_type<T>(lift.autocast, [&](auto factor) {
    using Factor = decltype(factor);
    const Folded<T> output =
        fold(context, lift.output, lift.output_running, args.training, [&](double* products) {
          sum_hidden_products<Factor>(context, args.rows, hidden, products);
        });
    pool_lifted<Factor>(context, args, hidden, output);
  });
  if (args.values.channels > 0) bin_pool(context, args.values);
}
RX_INSTANTIATE(lift_pool, LiftPool)

}  // namespace rx
