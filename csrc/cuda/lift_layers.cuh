// The lift's layers on a GPU. A block folds each batch norm into shared memory, and a warp takes 16
// rows at a time through Matrix products, so the [rows, channels] tensors never leave registers.
// The first layer is always as exact as T.
#pragma once

#include "cuda/partials.cuh"
#include "cuda/team.cuh"
#include "kernels/lift_pool.h"

namespace rx {

constexpr int kTileRows = 2 * kBlock, kUnitBlocks = kHidden / kBlock,
              kOutputBlocks = kLifted / kBlock;

// A kernel is compiled for features padded to 4 or to 16.
template <class Real, int kPaddedWidth, bool kTensorCores>
struct LiftVariant {
  using T = Real;
  static constexpr int kWidth = kPaddedWidth;
  static constexpr bool kTf32 = kTensorCores;
};

// Calls run(LiftVariant) with the variant for that many features.
template <class T, class Run>
void with_lift_variant(int64_t width, bool tensor_cores, Run run) {
  if constexpr (sizeof(T) == 4) {
    if (width <= 4)
      return tensor_cores ? run(LiftVariant<T, 4, true>{}) : run(LiftVariant<T, 4, false>{});
    if (tensor_cores) return run(LiftVariant<T, kMaxLiftWidth, true>{});
  }
  run(LiftVariant<T, kMaxLiftWidth, false>{});
}

// A block a multiprocessor, and more where a warp would otherwise sum too many rows in T.
inline int lift_blocks(const Context& context, const Bins& bins, int warps) {
  const int64_t filling = min<int64_t>(ceil_div(bins.queries, warps), multiprocessors(context));
  const int64_t waves = ceil_div(bins.queries * bins.k, 4096 * warps * max<int64_t>(filling, 1));
  return max<int64_t>(1, filling * waves);
}

// Calls body(query) for this warp's queries. A block's are consecutive, so they share a cloud.
template <class Body>
__device__ void for_own_queries(const Bins& bins, Body body) {
  const int64_t end = bins.queries * (blockIdx.x + 1) / gridDim.x;
  for (int64_t q = bins.queries * blockIdx.x / gridDim.x + warp_id(); q < end;
       q += blockDim.x / kWarp)
    body(q);
}

// A layer with its batch norm folded in, in shared memory. Rows are 8 words past a multiple of 32
// apart, so that a block of a Matrix loads with no bank conflicts.
template <class T, int kChannels, int kWidth>
struct alignas(16) Folded {
  T weights[kChannels][kWidth == kHidden ? kWidth + 8 : kWidth];
  T scales[kChannels], shifts[kChannels];

  // affine_of(c) runs on one thread for each channel.
  template <bool kTf32 = false, class AffineOf>
  __device__ void fill(const NormedLinear<T>& layer, AffineOf affine_of) {
    for (int i = threadIdx.x; i < kChannels * kWidth; i += blockDim.x) {
      const int c = i / kWidth, j = i % kWidth;
      weights[c][j] = j < layer.width ? layer.linear[c * int(layer.width) + j] : 0;
    }
    if (const int c = threadIdx.x; c < kChannels) {
      const Affine affine = affine_of(c);
      scales[c] = affine.scale;
      shifts[c] = affine.shift;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kChannels * kWidth; i += blockDim.x)
      weights[i / kWidth][i % kWidth] *= operand<kTf32>(scales[i / kWidth]);
    __syncthreads();
  }

  // With the statistics that an earlier kernel saved.
  template <bool kTf32 = false>
  __device__ void restore(const NormedLinear<T>& layer) {
    fill<kTf32>(layer, [&](int c) { return layer.affine(c, layer.saved_statistics(c)); });
  }

  // From the batch's moments, or in evaluation (null) from the running statistics. Every block
  // works that out, and the first records it. Few threads use doubles, which most cards are slow
  // at.
  template <bool kTf32 = false>
  __device__ void fold(const NormedLinear<T>& layer, const Running<T>& running,
                       const double* moments) {
    using Eight = Lanes<8>;
    __shared__ double squares[kChannels];
    for (int c = threadIdx.x / Eight::kSize; moments && c < kChannels;
         c += blockDim.x / Eight::kSize) {
      const double sum = layer.sum_of_squares(Eight{}, c, moments);
      if (Eight{}.rank() == 0) squares[c] = sum;
    }
    __syncthreads();
    fill<kTf32>(layer, [&](int c) {
      const Statistics s = layer.statistics(c, moments ? squares[c] : 0, moments, running);
      if (blockIdx.x == 0) layer.save_statistics(c, s, moments, running);
      return layer.affine(c, s);
    });
    for (int c = thread_number() / kWarp; c <= kChannels; c += gridDim.x * blockDim.x / kWarp)
      layer.save_moments(Team{}, c, moments);
  }
};

// The first layer, in a warp's registers. A lane loads one feature in every four of a row. On
// tensor cores the high and low parts of those fill a block's two columns, so two products are
// exact.
template <class Variant>
class HiddenLayer {
 public:
  using T = typename Variant::T;
  static constexpr int kChunks = Variant::kWidth / 4;
  using Shared = Folded<T, kHidden, Variant::kWidth>;
  using Features = Matrix<T, 2, kChunks>;

  __device__ HiddenLayer(const Shared& folded, int width) : width_(width) {
#pragma unroll
    for (int i = 0; i < kUnitBlocks; ++i) {
      unit_shifts_[i] = folded.shifts[kBlock * i + block_row()];
#pragma unroll
      for (int e = 0; e < 2; ++e) row_shifts_[i][e] = folded.shifts[kBlock * i + block_column(e)];
#pragma unroll
      for (int d = 0; d < kChunks; ++d)
        weights_[i][d] = folded.weights[kBlock * i + block_row()][4 * d + lane_id() % 4];
    }
  }

  // feature_of(row, f) gives a feature of one of the tile's 16 rows. Lanes add to `faults` a value
  // that is 0 unless one is not finite.
  template <class FeatureOf>
  __device__ Features load(FeatureOf feature_of, T* faults = nullptr) const {
    Features x;
#pragma unroll
    for (int i = 0; i < 2; ++i)
#pragma unroll
      for (int d = 0; d < kChunks; ++d) {
        const int f = 4 * d + lane_id() % 4;
        const T value = f < width_ ? feature_of(kBlock * i + block_row(), f) : 0;
        if (faults) *faults = std::fma(value, T(0), *faults);
        x.at[i][d][0] = part(value, 0);
        x.at[i][d][1] = part(value, 1);
      }
    return x;
  }

  // The rows from `first` of one query, with zeros from `filled` on.
  __device__ Features load(const T* features, int first, int filled) const {
    return load(
        [&](int r, int f) { return first + r < filled ? features[(first + r) * width_ + f] : 0; });
  }

  // h, as an operand: [row, unit].
  __device__ Matrix<T, 2, kUnitBlocks> by_row(const Features& x) const {
    auto h = Matrix<T, 2, kUnitBlocks>::from([&](int, int j, int e) { return row_shifts_[j][e]; });
    for_each_product(x, [&](const auto& own, const auto& weights) { add_exact(h, own, weights); });
    h.for_each([](int, int, int, T& value) { value = operand<Variant::kTf32>(relu(value)); });
    return h;
  }

  // The same as [unit, row], with zeros past the first `count` rows.
  __device__ Matrix<T, kUnitBlocks, 2> by_unit(const Features& x, int count) const {
    auto h = Matrix<T, kUnitBlocks, 2>::from([&](int i, int, int) { return unit_shifts_[i]; });
    for_each_product(x, [&](const auto& own, const auto& weights) { add_exact(h, weights, own); });
    h.for_each([&](int, int j, int e, T& value) {
      value =
          relu(value) * (kBlock * j + block_column(e) < count ? operand<Variant::kTf32>(T(1)) : 0);
    });
    return h;
  }

 private:
  static __device__ T part(T value, int which) {
    if constexpr (kOnTensorCores<T>)
      return which ? Split(value).low : Split(value).high;
    else
      return which ? 0 : value;
  }

  template <class Sum, class A, class B>
  static __device__ void add_exact(Sum& sum, const A& a, const B& b) {
    if constexpr (kOnTensorCores<T>)
      add_tf32_product(sum, a, b);
    else
      add_plain_product<1>(sum, a, b);
  }

  template <class Multiply>
  __device__ void for_each_product(const Features& x, Multiply multiply) const {
#pragma unroll
    for (int d = 0; d < kChunks; ++d) {
      if (d > 0 && 4 * d >= width_) break;
      const auto own = Matrix<T, 2, 1>::from([&](int i, int, int e) { return x.at[i][d][e]; });
#pragma unroll
      for (int which = kOnTensorCores<T>; which >= 0; --which)
        multiply(own, Matrix<T, kUnitBlocks, 1>::from(
                          [&](int i, int, int) { return part(weights_[i][d], which); }));
    }
  }

  int width_;
  T weights_[kUnitBlocks][kChunks], unit_shifts_[kUnitBlocks], row_shifts_[kUnitBlocks][2];
};

}  // namespace rx
