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

// A block's queries are consecutive, so they share a cloud.
struct OwnQueries {
  int64_t first, end;

  explicit __device__ OwnQueries(const Bins& bins) {
    const int64_t each = bins.queries / gridDim.x, b = blockIdx.x;
    const int64_t longer = bins.queries - each * gridDim.x;
    first = b * each + min(b, longer);
    end = first + each + (b < longer);
  }

  // Calls body(query) for this warp's.
  template <class Body>
  __device__ void for_each(Body body) const {
    for (int64_t q = first + warp_id(); q < end; q += blockDim.x / kWarp) body(q);
  }
};

// A batch norm as each channel's scale and shift, in shared memory. The next barrier completes it.
template <class T, int kChannels>
struct FoldedNorm {
  T scales[kChannels], shifts[kChannels];

  // As an earlier kernel saved it. `thread` is the first of those that do the work.
  __device__ void restore(const NormedLinear<T>& layer, int thread = 0) {
    if (const uint32_t c = threadIdx.x - thread; c < kChannels) set(c, layer.saved_norm(c).affine);
  }

  // From the batch's moments, or in evaluation (null) from the running statistics. Every block
  // works that out, and the last, which has the fewest queries, records it. Few threads use
  // doubles, which most cards are slow at.
  __device__ void fold(const NormedLinear<T>& layer, const Running<T>& running,
                       const double* moments, int thread = 0) {
    using Eight = Lanes<8>;
    __shared__ double squares[kChannels];
    if (moments) {
      for (int c = threadIdx.x / Eight::kSize; c < kChannels; c += blockDim.x / Eight::kSize) {
        const double sum = layer.sum_of_squares(Eight{}, c, moments);
        if (Eight{}.rank() == 0) squares[c] = sum;
      }
      __syncthreads();
    }
    if (const uint32_t c = threadIdx.x - thread; c < kChannels) {
      const Normalization used = layer.normalization(c, moments ? squares[c] : 0, moments, running);
      set(c, used.affine);
      if (blockIdx.x == gridDim.x - 1) layer.save(c, used, moments, running);
    }
    if (warp_id() == int(blockDim.x) / kWarp - 1)
      for (int c = blockIdx.x; c <= kChannels; c += gridDim.x)
        layer.save_moments(Team{}, c, moments);
  }

 private:
  __device__ void set(int c, const Affine& affine) {
    scales[c] = affine.scale;
    shifts[c] = affine.shift;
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
  using Raw = Matrix<T, 1, kChunks>;  // the two columns are the tile's two halves
  using Features = Matrix<T, 2, kChunks>;

  __device__ HiddenLayer(const NormedLinear<T>& layer, const FoldedNorm<T, kHidden>& norm)
      : width_(layer.width) {
#pragma unroll
    for (int i = 0; i < kUnitBlocks; ++i) {
      const int unit = kBlock * i + block_row();
      unit_shifts_[i] = norm.shifts[unit];
#pragma unroll
      for (int e = 0; e < 2; ++e) row_shifts_[i][e] = norm.shifts[kBlock * i + block_column(e)];
#pragma unroll
      for (int d = 0; d < kChunks; ++d) {
        const int f = 4 * d + lane_id() % 4;
        weights_[i][d] = f < width_ ? layer.linear[unit * width_ + f] * norm.scales[unit] : 0;
      }
    }
  }

  // feature_of(row, f) gives a feature of one of the tile's 16 rows.
  template <class FeatureOf>
  __device__ Raw load(FeatureOf feature_of) const {
    return Raw::from([&](int, int d, int half) {
      const int f = 4 * d + lane_id() % 4;
      return f < width_ ? feature_of(kBlock * half + block_row(), f) : 0;
    });
  }

  // With zeros past the first `count` rows.
  static __device__ Features split(const Raw& raw, int count = kTileRows) {
    return Features::from([&](int half, int d, int e) {
      return part(kBlock * half + block_row() < count ? raw.at[0][d][half] : 0, e);
    });
  }

  // Calls body(query, first slot, real rows from it, features) for each tile of this warp's queries
  // that has a real row. The next tile's loads are in flight meanwhile.
  template <class Body>
  __device__ void for_each_tile(const Rows<T>& rows, Body body) const {
    const OwnQueries own(rows.bins);
    const int k = rows.bins.k;
    int64_t q = own.first + warp_id();
    if (q >= own.end || k == 0) return;
    const auto load_tile = [&](int64_t query, int first) {
      const T* features = rows.features + query * (k * width_);
      return load([&](int r, int f) { return features[min(first + r, k - 1) * width_ + f]; });
    };
    Raw next = load_tile(q, 0);
    for (int next_end = rows.bins.of(q)[rows.bins.count]; q < own.end; q += blockDim.x / kWarp) {
      const int filled = min(next_end, k);
      const int64_t next_query = min(q + blockDim.x / kWarp, own.end - 1);
      next_end = rows.bins.of(next_query)[rows.bins.count];
      if (filled <= 0) next = load_tile(next_query, 0);
      for (int first = 0; first < filled; first += kTileRows) {
        const Features x = split(next, filled - first);
        const bool is_last = first + kTileRows >= filled;
        next = load_tile(is_last ? next_query : q, is_last ? 0 : first + kTileRows);
        body(q, first, filled - first, x);
      }
    }
  }

  // h, as an operand: [row, unit].
  __device__ Matrix<T, 2, kUnitBlocks> by_row(const Features& x) const {
    auto h = Matrix<T, 2, kUnitBlocks>::from([&](int, int j, int e) { return row_shifts_[j][e]; });
    for_each_product(x, [&](const auto& own, const auto& weights) { add_exact(h, own, weights); });
    h.for_each([](int, int, int, T& value) { value = rectify(value, true); });
    return h;
  }

  // The same as [unit, row], with zeros past the first `count` rows.
  __device__ Matrix<T, kUnitBlocks, 2> by_unit(const Features& x, int count) const {
    auto h = Matrix<T, kUnitBlocks, 2>::from([&](int i, int, int) { return unit_shifts_[i]; });
    for_each_product(x, [&](const auto& own, const auto& weights) { add_exact(h, weights, own); });
    h.for_each([&](int, int j, int e, T& value) {
      value = rectify(value, kBlock * j + block_column(e) < count);
    });
    return h;
  }

 private:
  // ReLU on the arithmetic units, which are twice as many as those that compare. It keeps a NaN.
  static __device__ T rectify(T value, bool is_real) {
    return (value + std::fabs(value)) * (is_real ? operand<Variant::kTf32>(T(0.5)) : 0);
  }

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
