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

  __device__ HiddenGradient(const LiftPoolBackward<T>& args, const FoldedNorm<T, kHidden>& norm)
      : args_(args), norm_(norm) {}

  // [x; 1] of a tile's `count` real rows, as [feature, row].
  __device__ auto load(int64_t q, int first, int count) const {
    const int width = args_.rows.width;
    const T* features = args_.rows.features + (q * args_.rows.bins.k + first) * width;
    return Matrix<T, kFeatureBlocks, 2>::from([&](int i, int j, int e) -> T {
      const int f = kBlock * i + block_row(), row = kBlock * j + block_column(e);
      return f < width && row < count ? features[row * width + f] : f == width;
    });
  }

  template <class Features>
  __device__ void add(ByUnit grad, const ByUnit& h, Features x, int64_t q, int first, int count) {
    grad.for_each([&](int i, int j, int e, T& value) {
      value = operand<Variant::kTf32>(through_relu(value, h.at[i][j][e]));
    });
    x.for_each([](int, int, int, T& value) { value = operand<Variant::kTf32>(value); });
    add_product<Variant::kTf32>(sums_, grad, x);
    if (!args_.grad_features) return;
    const int width = args_.rows.width;
    T* const out = args_.grad_features + (q * args_.rows.bins.k + first) * width;
    for (int f = 0; f < width; ++f) {
      Matrix<T, 1, 2> of_rows{};
      grad.for_each([&](int i, int j, int e, T value) {
        const int unit = kBlock * i + block_row();
        of_rows.at[0][j][e] +=
            value * (args_.hidden.layer.linear[unit * width + f] * norm_.scales[unit]);
      });
      of_rows.for_each([&](int, int j, int e, T sum) {
        for (int step = 4; step < kWarp; step *= 2) sum += from_partner(sum, step);
        const int row = kBlock * j + block_column(e);
        if (block_row() == 0 && row < count)
          out[row * width + f] += sum / operand<Variant::kTf32>(T(1));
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
  const FoldedNorm<T, kHidden>& norm_;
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
  constexpr int kBinsAtOnce = 4;
  __shared__ FoldedNorm<T, kHidden> folded;
  __shared__ SharedMatrix<T, kUnitBlocks, kOutputBlocks> weights;
  __shared__ __align__(16) T tiles[kWarps<T>][kTileRows][kLifted + 4];
  folded.restore(args.hidden.layer);
  weights.fill([&](int i, int j, int e) {
    const int c = channel_across(j, e);
    const T weight = args.output.layer.linear[c * kHidden + kBlock * i + block_row()];
    return operand<kTf32>(weight * T(args.output.affine(c).scale));
  });
  auto& tile = tiles[warp_id()];
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) tile[r][lane_id()] = tile[r][lane_id() + kWarp] = 0;
  __syncthreads();
  const auto read = [&](int row, int c) {
    const auto four = *reinterpret_cast<const Packed<T, 4>*>(&tile[row][c / 4 * 4]);
    return four.at[c % 4];
  };
  const auto held_weights = weights.load();

  const int bins = args.rows.bins.count;
  const HiddenLayer<Variant> hidden(args.hidden.layer, folded);
  HiddenGradient<Variant> below(args, folded);
  Matrix<T, kOutputBlocks, kUnitBlocks> sums{};
  Matrix<T, 1, 1> plain_sums{};
  // A lane owns channels lane and lane + 32, and holds their maxima in a few of the query's bins.
  // The gradients of any further bins take further passes.
  Matrix<int, 1, kBinsAtOnce> slots;
  Matrix<T, 1, kBinsAtOnce> grads;
  for (int bin = 0; bin < bins; bin += kBinsAtOnce)
    hidden.for_each_tile(args.rows, [&](int64_t q, int first, int left, const auto& x) {
      if (first == 0) {
        const uint8_t* argmax = args.argmax + (q * bins + bin) * kLifted + lane_id();
        const T* grad = args.grad_lifted(q * bins + bin) + lane_id();
        slots.for_each([&](int, int s, int e, int& slot) {
          slot = bin + s < bins ? argmax[s * kLifted + e * kWarp] : kNoSlot;
          grads.at[0][s][e] = bin + s < bins ? grad[s * args.stride + e * kWarp] : 0;
        });
      }
      const auto x_by_feature = below.load(q, first, left);
      const auto h = hidden.by_unit(x, left);
      const uint32_t count = min(left, kTileRows);
      slots.for_each([&](int, int s, int e, int slot) {
        if (uint32_t(slot - first) >= count) return;
        tile[slot - first][e * kWarp + lane_id()] += operand<kTf32>(grads.at[0][s][e]);
        plain_sums.at[0][0][e] += grads.at[0][s][e];
      });
      warp_sync();
      const auto by_channel = Matrix<T, kOutputBlocks, 2>::from(
          [&](int i, int j, int e) { return read(kBlock * j + block_column(e), channel_down(i)); });
      add_product<kTf32>(sums, by_channel, h);
      const auto by_row = Matrix<T, 2, kOutputBlocks>::from([&](int i, int j, int e) {
        return read(kBlock * i + block_row(), channel_across(j, e));
      });
      Matrix<T, kUnitBlocks, 2> grad_h{};
      add_product<kTf32>(grad_h, kTf32 ? held_weights : weights.load(), by_row);
      warp_sync();
      slots.for_each([&](int, int, int e, int slot) {
        if (uint32_t(slot - first) < count) tile[slot - first][e * kWarp + lane_id()] = 0;
      });
      below.add(grad_h, h, x_by_feature, q, first, left);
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
  __shared__ FoldedNorm<T, kHidden> folded;
  __shared__ T linear[kLifted][kHidden + 4], slopes[kLifted], constants[kLifted];
  __shared__ T smem[kWarps<T> * kWarp * kSummedAtOnce<T>];
  const NormedLinear<T>& output = args.output.layer;
#pragma unroll
  for (int c = warp_id(); c < kLifted; c += kWarps<T>)
    linear[c][lane_id()] = output.linear[c * kHidden + lane_id()];
  if (const int c = threadIdx.x; c < kLifted) {
    slopes[c] = norms[c].slope;
    constants[c] = norms[c].offset - norms[c].slope * output.saved_norm(c).statistics.mean;
  }
  folded.restore(args.hidden.layer);
  __syncthreads();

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

  const HiddenLayer<Variant> hidden(args.hidden.layer, folded);
  HiddenGradient<Variant> below(args, folded);
  hidden.for_each_tile(args.rows, [&](int64_t q, int first, int left, const auto& x) {
    const auto x_by_feature = below.load(q, first, left);
    auto grad_h = Matrix<T, kUnitBlocks, 2>::from(
        [&](int i, int, int e) { return map.at[i][kUnitBlocks][e]; });
    add_product<Variant::kTf32>(grad_h, slope, hidden.by_row(x));
    below.add(grad_h, hidden.by_unit(x, left), x_by_feature, q, first, left);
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
  const int width = row < kLifted ? kHidden : hidden.layer.width;
  sum_partials(count, width + 1, sums, [&](int p, int j) {
    return partials[int64_t{p} * kPartialSize + row * kColumns + j];
  });
  if (warp_id() > 0) return;
  const NormGradient<double> norm =
      row < kLifted ? output.write(Team{}, row, sums) : hidden.write(Team{}, row - kLifted, sums);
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
  if (args.grad_features)
    fill_bytes(context, args.grad_features, 0,
               rows.bins.queries * rows.bins.k * rows.width * sizeof(T));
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
