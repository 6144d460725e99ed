// The lift's backward pass: a warp a query, 16 of its rows at a time.
//
// Each maximum's gradient is written into an otherwise zero tile, and two products take that to the
// output layer's sums and to h. In training a second pass adds what reaches every row through the
// output layer's statistics. After each pass, a block for each channel finishes a layer.
#include "cuda/lift_layers.cuh"

namespace rx {
namespace {

template <class T>
constexpr int kWarps = sizeof(T) == 4 ? 8 : 2;

// A block's partial has the output layer's sums, then the hidden layer's, in rows of this length.
constexpr int kColumns = kHidden + 1, kPartialSize = (kLifted + kHidden) * kColumns;

// Takes the gradient of h to the hidden layer's sums, and to the features if they want one.
template <class Variant>
class HiddenGradient {
 public:
  using T = typename Variant::T;
  using ByUnit = Matrix<T, kUnitBlocks, 2>;

  __device__ HiddenGradient(const LiftPoolBackward<T>& args,
                            const typename HiddenLayer<Variant>::Shared& folded)
      : args_(args), folded_(folded) {}

  // [x; 1] of the tile's rows, as [feature, row].
  __device__ auto load(int64_t q, int first, int filled) const {
    const int width = args_.rows.width;
    const T* features = args_.rows.of(q);
    return Matrix<T, kFeatureBlocks, 2>::from([&](int i, int j, int e) -> T {
      const int f = kBlock * i + block_row(), slot = first + kBlock * j + block_column(e);
      return f < width && slot < filled ? features[slot * width + f] : f == width;
    });
  }

  template <bool kAddsToFeatures, class Features>
  __device__ void add(ByUnit grad, const ByUnit& h, const Features& x, int64_t q, int first) {
    grad.for_each(
        [&](int i, int j, int e, T& value) { value = through_relu(value, h.at[i][j][e]); });
    add_product<false>(sums_, grad, x);
    if (!args_.grad_features) return;
    const int width = args_.rows.width, k = args_.rows.bins.k;
    for (int f = 0; f < width; ++f) {
      Matrix<T, 1, 2> of_rows{};
      grad.for_each([&](int i, int j, int e, T value) {
        of_rows.at[0][j][e] += value * folded_.weights[kBlock * i + block_row()][f];
      });
      of_rows.for_each([&](int, int j, int e, T sum) {
        for (int step = 4; step < kWarp; step *= 2) sum += from_partner(sum, step);
        const int slot = first + kBlock * j + block_column(e);
        if (block_row() > 0 || slot >= k) return;
        T& out = args_.grad_features[(q * k + slot) * width + f];
        out = kAddsToFeatures ? out + sum : sum;
      });
    }
  }

  template <bool kAdds>
  __device__ void leave(T* smem, T* partial) const {
    sum_over_warps<kWarps<T>>(sums_, smem, [&](int i, int j, int e, T sum) {
      T& out =
          partial[(kLifted + kBlock * i + block_row()) * kColumns + kBlock * j + block_column(e)];
      out = kAdds ? out + sum : sum;
    });
  }

 private:
  static constexpr int kFeatureBlocks = Variant::kWidth / kBlock + 1;

  const LiftPoolBackward<T>& args_;
  const typename HiddenLayer<Variant>::Shared& folded_;
  Matrix<T, kUnitBlocks, kFeatureBlocks> sums_{};
};

// The channels are ordered so that a lane reads the tile 16 bytes at a time, with no bank
// conflicts. This is the channel of a Matrix's row, and the next that of its column.
__device__ inline int channel_down(int i) { return i / 4 * 32 + 4 * block_row() + i % 4; }
__device__ inline int channel_across(int j, int e) {
  return j / 4 * 32 + lane_id() % 4 * 8 + j % 4 * 2 + e;
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(kWarps<T>* kWarp, 1) void sum_sparse_gradient(LiftPoolBackward<T> args,
                                                                           T* partials) {
  constexpr bool kTf32 = Variant::kTf32;
  __shared__ typename HiddenLayer<Variant>::Shared folded;
  __shared__ Folded<T, kLifted, kHidden> output;
  __shared__ __align__(16) T tiles[kWarps<T>][kTileRows][kLifted + 4];
  auto& tile = tiles[warp_id()];
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) tile[r][lane_id()] = tile[r][lane_id() + kWarp] = 0;
  folded.restore(args.hidden.layer);
  output.template restore<kTf32>(args.output.layer);
  const auto read = [&](int row, int c) {
    return reinterpret_cast<const Packed<T, 4>*>(&tile[row][c / 4 * 4])->at[c % 4];
  };
  const auto load_weights = [&] {
    return Matrix<T, kUnitBlocks, kOutputBlocks>::from([&](int i, int j, int e) {
      return output.weights[channel_across(j, e)][kBlock * i + block_row()];
    });
  };
  const auto held_weights = load_weights();

  const Bins& bins = args.rows.bins;
  const HiddenLayer<Variant> hidden(folded, args.rows.width);
  HiddenGradient<Variant> below(args, folded);
  Matrix<T, kOutputBlocks, kUnitBlocks> sums{};
  Matrix<T, 1, 1> plain_sums{};  // of channels lane and lane + 32
  for_own_queries(bins, [&](int64_t q) {
    const int filled = bins.filled(q);
    for (int first = 0; first < (args.grad_features ? bins.k : filled); first += kTileRows) {
      const auto x = hidden.load(args.rows.of(q), first, filled);
      const auto x_by_feature = below.load(q, first, filled);
      // A lane owns two of the tile's columns.
      uint32_t written[2] = {};
      for (int s = 0; s < bins.count; ++s) {
        if (bins.edge(q, s) >= first + kTileRows || bins.edge(q, s + 1) <= first) continue;
        const int64_t cell = q * bins.count + s;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int c = e * kWarp + lane_id();
          const uint32_t row = args.argmax[cell * kLifted + c] - first;
          const T grad = args.grad_lifted(cell)[c];
          if (int(row) < 0 || int(row) >= min(kTileRows, filled - first)) continue;
          tile[row][c] += operand<kTf32>(grad);
          plain_sums.at[0][0][e] += grad;
          written[e] |= 1u << row;
        }
      }
      warp_sync();
      const auto h = hidden.by_unit(x, filled - first);
      const auto by_channel = Matrix<T, kOutputBlocks, 2>::from(
          [&](int i, int j, int e) { return read(kBlock * j + block_column(e), channel_down(i)); });
      add_product<kTf32>(sums, by_channel, h);
      const auto by_row = Matrix<T, 2, kOutputBlocks>::from([&](int i, int j, int e) {
        return read(kBlock * i + block_row(), channel_across(j, e));
      });
      Matrix<T, kUnitBlocks, 2> grad_h{};
      add_product<kTf32>(grad_h, kTf32 ? held_weights : load_weights(), by_row);
      warp_sync();
#pragma unroll
      for (int e = 0; e < 2; ++e)
        for (; written[e]; written[e] &= written[e] - 1)
          tile[first_lane(written[e])][e * kWarp + lane_id()] = 0;
      below.template add<false>(grad_h, h, x_by_feature, q, first);
    }
  });

  T* const smem = &tiles[0][0][0];
  T* const partial = partials + int64_t{blockIdx.x} * kPartialSize;
  sum_over_warps<kWarps<T>>(sums, smem, [&](int i, int j, int e, T sum) {
    partial[channel_down(i) * kColumns + kBlock * j + block_column(e)] = sum;
  });
  sum_over_warps<kWarps<T>>(plain_sums, smem, [&](int, int, int e, T sum) {
    partial[(e * kWarp + lane_id()) * kColumns + kHidden] = sum;
  });
  below.template leave<false>(smem, partial);
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(kWarps<T>* kWarp,
                             1) void add_dense_gradient(LiftPoolBackward<T> args,
                                                        const NormGradient<double>* norms,
                                                        T* partials) {
  __shared__ typename HiddenLayer<Variant>::Shared folded;
  __shared__ T linear[kLifted][kHidden + 4], slopes[kLifted], constants[kLifted];
  __shared__ T smem[kWarps<T> * kWarp * kSummedAtOnce<T>];
  const NormedLinear<T>& output = args.output.layer;
#pragma unroll
  for (int c = warp_id(); c < kLifted; c += kWarps<T>)
    linear[c][lane_id()] = output.linear[c * kHidden + lane_id()];
  if (const int c = threadIdx.x; c < kLifted) {
    slopes[c] = norms[c].slope;
    constants[c] = norms[c].offset - norms[c].slope * output.saved_statistics(c).mean;
  }
  folded.restore(args.hidden.layer);

  // A row's h has the gradient W^T (slopes W h + constants). The last block is the constant term.
  Matrix<T, kUnitBlocks, kUnitBlocks + 1> map{};
#pragma unroll 2
  for (int first = 0; first < kLifted; first += kBlock) {
    const auto weights = Matrix<T, kUnitBlocks, 1>::from([&](int i, int, int e) {
      return linear[first + block_column(e)][kBlock * i + block_row()];
    });
    const auto scaled = Matrix<T, kUnitBlocks + 1, 1>::from([&](int i, int, int e) {
      const int c = first + block_column(e);
      return i < kUnitBlocks ? weights.at[i % kUnitBlocks][0][e] * slopes[c] : constants[c];
    });
    add_product<false>(map, weights, scaled);
  }
  const auto slope = Matrix<T, kUnitBlocks, kUnitBlocks>::from(
      [&](int i, int j, int e) { return operand<Variant::kTf32>(map.at[i][j][e]); });

  const HiddenLayer<Variant> hidden(folded, args.rows.width);
  HiddenGradient<Variant> below(args, folded);
  for_own_queries(args.rows.bins, [&](int64_t q) {
    const int filled = args.rows.bins.filled(q);
    for (int first = 0; first < filled; first += kTileRows) {
      const auto x = hidden.load(args.rows.of(q), first, filled);
      const auto x_by_feature = below.load(q, first, filled);
      auto grad_h = Matrix<T, kUnitBlocks, 2>::from(
          [&](int i, int, int e) { return map.at[i][kUnitBlocks][e]; });
      add_product<Variant::kTf32>(grad_h, slope, hidden.by_row(x));
      below.template add<true>(grad_h, hidden.by_unit(x, filled - first), x_by_feature, q, first);
    }
  });
  below.template leave<true>(smem, partials + int64_t{blockIdx.x} * kPartialSize);
}

// Block i finishes row `first` + i of the partials: a channel of one of the layers.
template <class T>
__global__ __launch_bounds__(kMostColumns) void finish_channels(LayerGradient<T> output,
                                                                LayerGradient<T> hidden, int first,
                                                                const T* partials, int count,
                                                                NormGradient<double>* norms) {
  __shared__ double sums[kColumns];
  const int row = first + blockIdx.x;
  const LayerGradient<T>& layer = row < kLifted ? output : hidden;
  sum_partials(count, layer.layer.width + 1, sums, [&](int p, int j) {
    return partials[int64_t{p} * kPartialSize + row * kColumns + j];
  });
  if (warp_id() > 0) return;
  const NormGradient<double> norm = layer.write(Team{}, row % kLifted, sums);
  if (norms && lane_id() == 0) norms[blockIdx.x] = norm;
}

// Finishes `channels` rows of the partials. If `shared`, returns their NormGradient over all ranks.
template <class T>
const NormGradient<double>* finish(const Context& context, const LiftPoolBackward<T>& args,
                                   const T* partials, int count, int first, int channels,
                                   bool shared) {
  auto* const norms = shared ? context.scratch<NormGradient<double>>(channels) : nullptr;
  launch(context, finish_channels<T>, channels, kMostColumns, args.output, args.hidden, first,
         partials, count, norms);
  if (shared) context.sum_over_ranks(norms);
  return norms;
}

}  // namespace

template <class T>
void lift_pool_backward(const Context& context, const LiftPoolBackward<T>& args) {
  const Rows<T> rows = args.rows;
  const int blocks = lift_blocks(context, rows.bins, kWarps<T>);
  T* const partials = context.scratch<T>(int64_t{blocks} * kPartialSize);
  with_lift_variant<T>(rows.width, args.tensor_cores, [&](auto variant) {
    using Variant = decltype(variant);
    launch(context, sum_sparse_gradient<Variant>, blocks, kWarps<T> * kWarp, args, partials);
    if (!args.training) return;
    const auto* norms = finish(context, args, partials, blocks, 0, kLifted, true);
    launch(context, add_dense_gradient<Variant>, blocks, kWarps<T> * kWarp, args, norms, partials);
  });
  const int first = args.training ? kLifted : 0;
  const auto* norms = finish(context, args, partials, blocks, first, kLifted + kHidden - first,
                             args.training && args.grad_features);
  if (!norms) return;
  for_each(context, rows.bins.queries * rows.bins.k, [=] __device__(int64_t row) {
    if (row % rows.bins.k >= rows.bins.filled(row / rows.bins.k)) return;
    args.hidden.add_through_statistics(norms, rows.features + row * rows.width,
                                       args.grad_features + row * rows.width);
  });
}
RX_INSTANTIATE(lift_pool_backward, LiftPoolBackward)

}  // namespace rx
