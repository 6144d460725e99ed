// The moments that stand in for the lift's batch norms in training.
#pragma once

#include "cuda/lift_layers.cuh"

namespace rx {

// Each block leaves the sum of [x; 1] [x; 1]^T over its rows. A thread takes a row at a time. Raw
// features can be far from centred, so the sums are about the block's first row, and only the
// block's total is moved back to the origin, in double.
template <class T, int kWidth, int kWarps>
__global__ __launch_bounds__(kWarps* kWarp, 1) void sum_feature_products(Rows<T> rows, Lift<T> lift,
                                                                         double* partials) {
  constexpr int kSide = kWidth + 1, kCount = kSide * (kSide + 1) / 2;
  __shared__ T smem[kWarps][kCount], totals[kCount], origin[kSide];
  if (thread_number() == 0) {
    lift.hidden_running.count_batch();
    lift.output_running.count_batch();
  }
  const Bins& bins = rows.bins;
  const int width = rows.width, k = bins.k;
  auto [begin, end] = OwnQueries(bins);
  while (begin < end && bins.filled(begin) == 0) ++begin;
  T shift[kWidth], sums[kCount] = {};
#pragma unroll
  for (int f = 0; f < kWidth; ++f) shift[f] = f < width && begin < end ? rows.of(begin)[f] : 0;

  // Threads past the last whole query of a step sit out.
  const int at_once = kWarps * kWarp / max(k, 1), own = threadIdx.x / max(k, 1);
  const int slot = threadIdx.x - own * k;
#pragma unroll(kWidth == 4 ? 4 : 1)
  for (int64_t q = own < at_once ? begin + own : end; q < end; q += at_once) {
    const bool is_real = slot < bins.filled(q);
    T x[kSide];
#pragma unroll
    for (int f = 0; f < kWidth; ++f) x[f] = f < width ? rows.of(q)[slot * width + f] : 0;
#pragma unroll
    for (int f = 0; f < kWidth; ++f) x[f] = is_real ? x[f] - shift[f] : 0;
    x[kWidth] = is_real;
#pragma unroll
    for (int i = 0; i < kSide; ++i)
#pragma unroll
      for (int j = 0; j <= i; ++j)
        sums[i * (i + 1) / 2 + j] = std::fma(x[i], x[j], sums[i * (i + 1) / 2 + j]);
  }

  // Lanes swap halves of their sums, so each exchange finishes half as many as the last.
#pragma unroll
  for (int first = 0; first < kCount; first += 16) {
    T values[16];
#pragma unroll
    for (int n = 0; n < 16; ++n) values[n] = first + n < kCount ? sums[first + n] : 0;
#pragma unroll
    for (int half = 8; half; half /= 2)
#pragma unroll
      for (int n = 0; n < half; ++n) {
        const bool upper = lane_id() & half;
        values[n] = (upper ? values[n + half] : values[n]) +
                    from_partner(upper ? values[n] : values[n + half], half);
      }
    const T sum = values[0] + from_partner(values[0], 16);
    if (lane_id() < min(16, kCount - first)) smem[warp_id()][first + lane_id()] = sum;
  }
  if (threadIdx.x < kSide)
    origin[threadIdx.x] = int(threadIdx.x) < width && begin < end ? rows.of(begin)[threadIdx.x] : 0;
  __syncthreads();
  if (threadIdx.x < kCount) {
    T sum = 0;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) sum += smem[w][threadIdx.x];
    totals[threadIdx.x] = sum;
  }
  __syncthreads();
  const int side = width + 1;
  for (int n = threadIdx.x; n < side * side; n += kWarps * kWarp) {
    const auto total = [&](int i, int j) -> double {
      return totals[max(i, j) * (max(i, j) + 1) / 2 + min(i, j)];
    };
    const int i = n / side < width ? n / side : kWidth, j = n % side < width ? n % side : kWidth;
    const double a = origin[i], b = origin[j];
    partials[blockIdx.x * side * side + n] =
        total(i, j) + a * total(j, kWidth) + b * (total(i, kWidth) + a * total(kWidth, kWidth));
  }
}

// The hidden layer's moments, from those partials.
template <class T>
__device__ void find_hidden_moments(const NormedLinear<T>& layer, const double* partials, int count,
                                    double* moments) {
  __shared__ double products[(kMaxLiftWidth + 1) * (kMaxLiftWidth + 1)];
  const int width = layer.width, side = width + 1;
  sum_partials(count, side * side, products,
               [&](int p, int column) { return partials[p * side * side + column]; });
  for (int n = threadIdx.x; n < (kHidden + 1) * side; n += blockDim.x) {
    const int c = n / side, j = n - c * side;
    double sum = c < kHidden ? 0 : products[width * side + j];
#pragma unroll 4
    for (int i = 0; c < kHidden && i < width; ++i)
      sum = std::fma(double(layer.row(c)[i]), products[i * side + j], sum);
    moments[n] = sum;
  }
  __syncthreads();
}

// Where the hidden layer's moments come from: the partials, or with ranks their sum over those.
struct HiddenMoments {
  const double* partials;
  int count;
  const double* of_all_ranks;
};

template <class T>
__global__ void write_hidden_moments(NormedLinear<T> layer, HiddenMoments from, double* moments) {
  find_hidden_moments(layer, from.partials, from.count, moments);
}

// A partial of h [h; 1]^T has this many columns. The count of rows is in row 0, after the ones.
constexpr int kPartialColumns = kHidden + kBlock;

template <class T>
constexpr int kForwardWarps = sizeof(T) == 4 ? 16 : 8;

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(kForwardWarps<T>* kWarp,
                             1) void sum_hidden_products(Rows<T> rows, Lift<T> lift,
                                                         HiddenMoments from, T* partials) {
  constexpr int kWarps = kForwardWarps<T>;
  __shared__ FoldedNorm<T, kHidden> folded;
  __shared__ union {
    double moments[(kHidden + 1) * (Variant::kWidth + 1)];
    T sums[kWarps * kWarp * kSummedAtOnce<T>];
  } smem;
  if (!from.of_all_ranks) find_hidden_moments(lift.hidden, from.partials, from.count, smem.moments);
  folded.fold(lift.hidden, lift.hidden_running,
              from.of_all_ranks ? from.of_all_ranks : smem.moments);

  __syncthreads();

  const HiddenLayer<Variant> hidden(lift.hidden, folded);
  Matrix<T, kUnitBlocks, kUnitBlocks + 1> sums{};
  int count = 0;
  hidden.for_each_tile(rows, [&](int64_t, int, int left, const auto& x) {
    const auto h = hidden.by_unit(x, left);
    const auto with_ones = Matrix<T, kUnitBlocks + 1, 2>::from(
        [&](int i, int j, int e) { return i < kUnitBlocks ? h.at[i % kUnitBlocks][j][e] : 1; });
    add_product<Variant::kTf32>(sums, h, with_ones);
    count += min(left, kTileRows);
  });
  sums.at[0][kUnitBlocks][1] = count;
  T* const partial = partials + int64_t{blockIdx.x} * kHidden * kPartialColumns;
  sum_over_warps<kWarps>(sums, smem.sums, [&](int i, int j, int e, T sum) {
    partial[(kBlock * i + block_row()) * kPartialColumns + kBlock * j + block_column(e)] = sum;
  });
}

// Block i adds up row i of [h; 1] [h; 1]^T, which gives column i of the output layer's moments.
template <class T>
__global__ __launch_bounds__(8 * kLifted) void write_output_moments(NormedLinear<T> layer,
                                                                    const T* partials, int count,
                                                                    double* moments) {
  using Eight = Lanes<8>;
  __shared__ double products[kHidden + 1];
  const int i = blockIdx.x, c = threadIdx.x / Eight::kSize;
  T weights[kHidden / Eight::kSize];
#pragma unroll
  for (int n = 0; n < kHidden / Eight::kSize; ++n)
    weights[n] = layer.linear[c * kHidden + n * Eight::kSize + Eight{}.rank()];
  sum_partials(count, kHidden + 1, products, [&](int p, int j) {
    const int at = i < kHidden   ? i * kPartialColumns + j
                   : j < kHidden ? j * kPartialColumns + kHidden
                                 : kHidden + 1;
    return partials[int64_t{p} * kHidden * kPartialColumns + at];
  });
  double sum = 0;
#pragma unroll
  for (int n = 0; n < kHidden / Eight::kSize; ++n)
    sum = std::fma(double(weights[n]), products[n * Eight::kSize + Eight{}.rank()], sum);
  sum = Eight{}.sum(sum);
  if (Eight{}.rank() == 0) moments[c * (kHidden + 1) + i] = sum;
  if (threadIdx.x == 0) moments[kLifted * (kHidden + 1) + i] = products[kHidden];
}

// Queues the work that folds and saves the hidden layer, and returns the output layer's moments.
template <class Variant, class T>
const double* find_output_moments(const Context& context, const Rows<T>& rows,
                                  const Lift<T>& lift) {
  constexpr int kFeatureWarps = Variant::kWidth == 4 ? 16 : 8;
  const int side = rows.width + 1;
  const int count = clamp(rows.bins.queries * rows.bins.k / 1024, 1, multiprocessors(context));
  const int blocks = lift_blocks(context, rows.bins, kForwardWarps<T>);
  const int64_t feature_size = count * side * side;
  double* const products =
      context.scratch<double>(feature_size + blocks * kHidden * kPartialColumns * sizeof(T) / 8);
  T* const partials = reinterpret_cast<T*>(products + feature_size);
  launch(context, sum_feature_products<T, Variant::kWidth, kFeatureWarps>, count,
         kFeatureWarps * kWarp, rows, lift, products);
  HiddenMoments from{products, count, nullptr};
  if (context.has_ranks()) {
    double* const shared = context.scratch<double>((kHidden + 1) * side);
    launch(context, write_hidden_moments<T>, 1, kMostColumns, lift.hidden, from, shared);
    context.sum_over_ranks(shared);
    from.of_all_ranks = shared;
  }
  launch(context, sum_hidden_products<Variant>, blocks, kForwardWarps<T> * kWarp, rows, lift, from,
         partials);
  double* const moments = context.scratch<double>((kLifted + 1) * (kHidden + 1));
  launch(context, write_output_moments<T>, kHidden + 1, 8 * kLifted, lift.output, partials, blocks,
         moments);
  context.sum_over_ranks(moments);
  return moments;
}

}  // namespace rx
