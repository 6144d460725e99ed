// The moments that stand in for the lift's batch norms, and the dense part of its backward pass.
// Queries do not matter here, so warps stride over all rows a tile at a time, summing in registers.
#include "cuda/lift_tile.cuh"

namespace rx {
namespace {

constexpr int kFeatureWarps = 8, kMomentSide = kHidden + 1;

template <class T>
__device__ int64_t tile_count(const Rows<T>& rows) {
  return ceil_div(rows.bins.queries * rows.bins.k, kTileRows);
}

// In double throughout, since raw features can be far from centred. A lane owns a few elements.
template <class T, int kWidth>
__global__ __launch_bounds__(kFeatureWarps* kWarp) void sum_feature_moments(Rows<T> rows,
                                                                            double* partials) {
  constexpr int kEach = ((kWidth + 1) * (kWidth + 1) + kWarp - 1) / kWarp;
  __shared__ double tiles[kFeatureWarps][kTileRows * (kWidth + 1)], smem[kEach * kWarp];
  const int width = rows.width, side = width + 1, size = side * side;
  double* tile = tiles[warp_id()];
  double sums[kEach] = {};
  share_among_warps(tile_count(rows), [&](int64_t job) {
    const uint32_t real = real_rows(rows, job * kTileRows);
    const T* features = rows.features + job * kTileRows * width;
    warp_sync();
    for (int i = lane_id(); i < kTileRows * side; i += kWarp) {
      const int r = i / side, f = i - r * side;
      tile[i] = !(real >> r & 1) ? 0 : f < width ? features[r * width + f] : 1;
    }
    warp_sync();
#pragma unroll
    for (int e = 0; e < kEach; ++e)
      if (const int at = e * kWarp + lane_id(); at < size)
        for (int r = 0, i = at / side, j = at % side; r < kTileRows; ++r)
          sums[e] = std::fma(tile[r * side + i], tile[r * side + j], sums[e]);
  });
  leave_partial(smem, size, partials, [&](auto add) {
#pragma unroll
    for (int e = 0; e < kEach; ++e)
      if (e * kWarp + lane_id() < size) add(e * kWarp + lane_id(), sums[e]);
  });
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(Variant::kWarps* kWarp) void sum_hidden_moments(HiddenMoments<T> args,
                                                                             T* partials) {
  using Tile = LiftTile<Variant, kHidden + 8>;
  __shared__ typename Tile::Shared tiles[Variant::kWarps];
  __shared__ T smem[kMomentSide * kMomentSide];
  Tile tile(tiles[warp_id()], args.rows, args.hidden);
  const auto& h = tile.shared.h;
  Product<T, Variant::kFast, kHidden, kHidden> squares;
  T sum = 0;
  int count = 0;
  share_among_warps(tile_count(args.rows), [&](int64_t job) {
    const uint32_t real = real_rows(args.rows, job * kTileRows);
    sum += tile.load(job * kTileRows, real), count += __popc(real);
    squares.template add<kTileRows>([&](int i, int r) { return h[r][i]; }, h);
  });
  leave_partial(smem, kMomentSide * kMomentSide, partials, [&](auto add) {
    squares.for_each([&](int i, int j, T value) { add(i * kMomentSide + j, value); });
    add(lane_id() * kMomentSide + kHidden, sum), add(kHidden * kMomentSide + lane_id(), sum);
    if (lane_id() == 0) add(kMomentSide * kMomentSide - 1, T(count));
  });
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(Variant::kWarps* kWarp) void sum_dense_gradient(
    HiddenMomentsBackward<T> args, T* partials) {
  using Tile = LiftTile<Variant, kHidden + 4>;
  __shared__ typename Tile::Shared tiles[Variant::kWarps];
  __shared__ __align__(16) T slope[kMomentSide][kHidden + 8];  // its last row is the constant term
  for (int i = warp_id(); i < kMomentSide; i += Variant::kWarps) {
    const T value = args.slope(i, lane_id());
    slope[i][lane_id()] = i < kHidden ? operand<Variant::kFast>(value) : value;
  }
  __syncthreads();
  Tile tile(tiles[warp_id()], args.rows, args.hidden);
  share_among_warps(tile_count(args.rows), [&](int64_t job) {
    const int64_t first = job * kTileRows;
    tile.load(first, real_rows(args.rows, first));
    Product<T, Variant::kFast, kTileRows, kHidden> grad;
    grad.template add<kHidden>([&](int r, int j) { return tile.shared.h[r][j]; }, slope);
    tile.backward(
        grad, [&](int j) { return slope[kHidden][j]; }, args.grad_features, first,
        args.rows.bins.queries * args.rows.bins.k - first);
  });
  leave_partial(reinterpret_cast<T*>(slope), kHidden * (args.rows.width + 1), partials,
                [&](auto add) { tile.contribute(add); });
}

}  // namespace

template <class T>
void feature_moments(const Context& context, const FeatureMoments<T>& args) {
  const int64_t blocks = lift_blocks(context, args.rows, kFeatureWarps);
  const int size = (args.rows.width + 1) * (args.rows.width + 1);
  double* partials = context.scratch<double>(blocks * size);
  launch(context,
         args.rows.width <= 4 ? sum_feature_moments<T, 4> : sum_feature_moments<T, kMaxLiftWidth>,
         blocks, kFeatureWarps * kWarp, args.rows, partials);
  sum_partials(context, partials, blocks, size, Into{args.moments, size});
}
RX_INSTANTIATE(feature_moments, FeatureMoments)

template <class T>
void hidden_moments(const Context& context, const HiddenMoments<T>& args) {
  with_lift_variant(context, args.rows, [&](auto variant) {
    using Variant = decltype(variant);
    sum_over_tiles<Variant>(context, sum_hidden_moments<Variant>, args,
                            {args.moments, kMomentSide * kMomentSide});
  });
}
RX_INSTANTIATE(hidden_moments, HiddenMoments)

template <class T>
void hidden_moments_backward(const Context& context, const HiddenMomentsBackward<T>& args) {
  with_lift_variant(context, args.rows, [&](auto variant) {
    using Variant = decltype(variant);
    sum_over_tiles<Variant>(context, sum_dense_gradient<Variant>, args,
                            {args.grad_hidden, kHidden * (args.rows.width + 1)});
  });
}
RX_INSTANTIATE(hidden_moments_backward, HiddenMomentsBackward)

}  // namespace rx
