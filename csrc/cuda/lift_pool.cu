// The lift fused with bin max-pooling: a warp a query, a tile of its slots at a time.
//
// Forward, the tile's outputs go to shared memory, where each lane follows two channels down the
// bin; the bias and ReLU commute with max, so they are applied to the maxima alone. Backward, the
// winners' gradients are written into an otherwise zero tile, and two products take that to the
// output layer's weights and to h.
#include "cuda/lift_tile.cuh"

namespace rx {
namespace {

constexpr int kOutputSide = kHidden + 1, kOutputSize = kLifted * kOutputSide;

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(Variant::kWarps* kWarp) void pool_lifted(LiftPool<T> args) {
  using Tile = LiftTile<Variant, kHidden + 4>;
  __shared__ typename Tile::Shared tiles[Variant::kWarps];
  __shared__ __align__(16) T weights[kHidden][kLifted + 8],
      outputs[Variant::kWarps][kTileRows][kLifted + 8];
  for (int c = warp_id(); c < kLifted; c += Variant::kWarps)
    weights[lane_id()][c] = operand<Variant::kFast>(T(args.output[c * kOutputSide + lane_id()]));
  __syncthreads();
  const Bins& bins = args.rows.bins;
  const int c = 2 * lane_id();
  const T bias[2] = {T(args.output[c * kOutputSide + kHidden]),
                     T(args.output[(c + 1) * kOutputSide + kHidden])};
  Tile tile(tiles[warp_id()], args.rows, args.hidden);
  auto& z = outputs[warp_id()];

  share_among_warps(bins.queries, [&](int64_t q) {
    const int filled = bins.filled(q);
    int loaded = -1;
    uint32_t broken = 0;
    for (int64_t s = 0; s < bins.count; ++s) {
      const int from = bins.edge(q, s), to = bins.edge(q, s + 1);
      T best[2] = {};
      int winner[2] = {kNoWinner, kNoWinner};
      bool finite = true;
      for (int slot = from; slot < to;) {
        if (const int first = slot / kTileRows * kTileRows; first != loaded) {
          tile.load(q * bins.k + first, rows_below(filled - first));
          loaded = first, broken = tile.broken_rows();
          Product<T, Variant::kFast, kTileRows, kLifted> product;
          product.template add<kHidden>([&](int r, int j) { return tile.shared.h[r][j]; }, weights);
          product.for_each([&](int r, int j, T sum) { z[r][j] = sum; });
          warp_sync();
        }
        const int stop = min(to, loaded + kTileRows);
        finite &= !(broken & rows_below(stop - loaded) & ~rows_below(slot - loaded));
        for (; slot < stop; ++slot) {
          const auto value = *reinterpret_cast<const Packed<T, 2>*>(&z[slot - loaded][c]);
#pragma unroll
          for (int e = 0; e < 2; ++e)
            if (slot == from || value.at[e] > best[e]) best[e] = value.at[e], winner[e] = slot;
        }
      }
      Packed<T, 2> pooled;
      Packed<uint8_t, 2> winners;
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const T top = from >= to ? 0 : finite ? best[e] + bias[e] : not_a_number<T>();
        pooled.at[e] = relu(top), winners.at[e] = top <= 0 ? kNoWinner : winner[e];
      }
      const int64_t at = (q * bins.count + s) * kLifted + c;
      *reinterpret_cast<Packed<T, 2>*>(args.pooled + at) = pooled;
      *reinterpret_cast<Packed<uint8_t, 2>*>(args.winners + at) = winners;
    }
  });
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(Variant::kWarps* kWarp) void sum_winners_gradient(
    LiftPoolBackward<T> args, T* partials) {
  using Tile = LiftTile<Variant, kHidden + 8>;
  constexpr int kBoardRows = (kOutputSize + kHidden * (kMaxLiftWidth + 1)) / (kHidden + 8) + 1;
  __shared__ typename Tile::Shared tiles[Variant::kWarps];
  // The weights' rows, and at the end the block's partial.
  __shared__ __align__(16) T weights[kBoardRows][kHidden + 8],
      outputs[Variant::kWarps][kTileRows][kLifted + 4];
  for (int c = warp_id(); c < kLifted; c += Variant::kWarps)
    weights[c][lane_id()] = operand<Variant::kFast>(T(args.output[c * kOutputSide + lane_id()]));
  __syncthreads();
  const Bins& bins = args.rows.bins;
  Tile tile(tiles[warp_id()], args.rows, args.hidden);
  auto& grad_z = outputs[warp_id()];
  Product<T, Variant::kFast, kLifted, kHidden> grad_weights;
  T grad_bias[2] = {};

  share_among_warps(bins.queries, [&](int64_t q) {
    for (int first = 0; first < bins.k; first += kTileRows) {
      warp_sync();
      // A lane owns two columns of grad_z until the tile is loaded.
      for (int r = 0; r < kTileRows; ++r) grad_z[r][lane_id()] = grad_z[r][lane_id() + kWarp] = 0;
      for (int64_t s = 0; s < bins.count; ++s) {
        if (bins.edge(q, s) >= first + kTileRows || bins.edge(q, s + 1) <= first) continue;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int c = e * kWarp + lane_id();
          const int64_t at = (q * bins.count + s) * kLifted + c;
          const int winner = args.winners[at], r = winner - first;
          const T grad = args.grad_pooled[at];
          if (winner == kNoWinner || r < 0 || r >= kTileRows) continue;
          grad_z[r][c] += operand<Variant::kFast>(grad), grad_bias[e] += grad;
        }
      }
      tile.load(q * bins.k + first, rows_below(bins.filled(q) - first));
      grad_weights.template add<kTileRows>([&](int c, int r) { return grad_z[r][c]; },
                                           tile.shared.h);
      Product<T, Variant::kFast, kTileRows, kHidden> grad_h;
      grad_h.template add<kLifted>([&](int r, int c) { return grad_z[r][c]; }, weights);
      tile.backward(
          grad_h, [](int) { return T(0); }, args.grad_features, q * bins.k + first, bins.k - first);
    }
  });
  leave_partial(
      reinterpret_cast<T*>(weights), kOutputSize + kHidden * (args.rows.width + 1), partials,
      [&](auto add) {
        grad_weights.for_each([&](int c, int j, T sum) { add(c * kOutputSide + j, sum); });
        for (int e = 0; e < 2; ++e)
          add((e * kWarp + lane_id()) * kOutputSide + kHidden, grad_bias[e]);
        tile.contribute([&](int i, T value) { add(kOutputSize + i, value); });
      });
}

}  // namespace

template <class T>
void lift_pool(const Context& context, const LiftPool<T>& args) {
  with_lift_variant(context, args.rows, [&](auto variant) {
    using Variant = decltype(variant);
    const int64_t blocks = min<int64_t>(ceil_div(args.rows.bins.queries, Variant::kWarps),
                                        5 * multiprocessors(context));
    launch(context, pool_lifted<Variant>, blocks, Variant::kWarps * kWarp, args);
  });
}
RX_INSTANTIATE(lift_pool, LiftPool)

template <class T>
void lift_pool_backward(const Context& context, const LiftPoolBackward<T>& args) {
  with_lift_variant(context, args.rows, [&](auto variant) {
    using Variant = decltype(variant);
    sum_over_tiles<Variant>(
        context, sum_winners_gradient<Variant>, args,
        {args.grad_output, kOutputSize, args.grad_hidden, kHidden * (args.rows.width + 1)});
  });
}
RX_INSTANTIATE(lift_pool_backward, LiftPoolBackward)

}  // namespace rx
