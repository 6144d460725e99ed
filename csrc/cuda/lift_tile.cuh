// The lift's working set: a warp's 16 rows of features and their hidden activations, in shared
// memory, so the [rows, channels] tensors never exist. Lane j owns hidden unit j. The first layer
// is always exact; the wide products around it are product.cuh's.
#pragma once

#include "cuda/partials.cuh"
#include "cuda/product.cuh"
#include "kernels.h"

namespace rx {

constexpr int kTileRows = 16;

// A kernel is compiled for features padded to 4 or to 16.
template <class Real, int kPaddedWidth, bool kTensorCores>
struct LiftVariant {
  using T = Real;
  static constexpr int kWidth = kPaddedWidth, kWarps = sizeof(T) == 4 ? 4 : 1;
  static constexpr bool kFast = kTensorCores;
};

// Calls run(LiftVariant) with the variant for these rows.
template <class T, class Run>
void with_lift_variant(const Context& context, const Rows<T>& rows, Run run) {
  if constexpr (sizeof(T) == 4) {
    const bool fast =
        context.tensor_cores && device_attribute(context, cudaDevAttrComputeCapabilityMajor) >= 8;
    if (rows.width <= 4)
      return fast ? run(LiftVariant<T, 4, true>{}) : run(LiftVariant<T, 4, false>{});
    if (fast) return run(LiftVariant<T, kMaxLiftWidth, true>{});
  }
  run(LiftVariant<T, kMaxLiftWidth, false>{});
}

// Enough blocks to fill the GPU, and more where a warp would otherwise sum too many rows in T.
template <class T>
int64_t lift_blocks(const Context& context, const Rows<T>& rows, int warps) {
  const int64_t tiles = ceil_div(rows.bins.queries * rows.bins.k, kTileRows * warps);
  return max(min<int64_t>(ceil_div(tiles, 2), 4 * multiprocessors(context)), tiles / 256);
}

// Where a lift kernel's sums go: one array, or two end to end.
struct Into {
  double* first;
  int64_t first_size;
  double* second = nullptr;
  int64_t second_size = 0;

  __device__ void operator()(int64_t i, double sum) const {
    (i < first_size ? first[i] : second[i - first_size]) = sum;
  }
};

// Launches kernel(args, partials), whose blocks each leave a partial, and adds those up.
template <class Variant, class Arguments, class T>
void sum_over_tiles(const Context& context, void (*kernel)(Arguments, T*), const Arguments& args,
                    Into into) {
  const int64_t blocks = lift_blocks(context, args.rows, Variant::kWarps),
                size = into.first_size + into.second_size;
  T* partials = context.scratch<T>(blocks * size);
  launch(context, kernel, blocks, Variant::kWarps * kWarp, args, partials);
  sum_partials(context, partials, blocks, size, into);
}

// Which of the 16 rows from `first`, counted over all slots of all queries, are real.
template <class T>
__device__ uint32_t real_rows(const Rows<T>& rows, int64_t first) {
  const Bins& bins = rows.bins;
  const int64_t base = first / bins.k;
  const int slot = int(first - base * bins.k) + lane_id(), k = bins.k;
  const int64_t q = base + slot / k;
  return ballot(lane_id() < kTileRows && q < bins.queries && slot % k < bins.filled(q));
}

// The same, within one query.
__device__ inline uint32_t rows_below(int count) {
  return (1u << min(max(count, 0), kTileRows)) - 1;
}

template <class Variant, int kStride>
struct LiftTile {
  using T = typename Variant::T;
  static constexpr int kWidth = Variant::kWidth;

  struct alignas(16) Shared {
    T x[kTileRows][kWidth];
    T h[kTileRows][kStride];
  };

  Shared& shared;
  const Rows<T>& rows;
  const double* hidden;
  T weights[kWidth], bias;
  T grad_weights[kWidth] = {}, grad_bias = 0;

  __device__ LiftTile(Shared& shared, const Rows<T>& rows, const double* hidden)
      : shared(shared), rows(rows), hidden(hidden) {
    const double* own = hidden + lane_id() * (rows.width + 1);
#pragma unroll
    for (int f = 0; f < kWidth; ++f) weights[f] = f < rows.width ? own[f] : 0;
    bias = own[rows.width];
  }

  // Fills x and h, with zeros for rows that are not real. Returns the sum of this lane's unit.
  __device__ T load(int64_t first, uint32_t real) {
    const T* features = rows.features + first * rows.width;
    warp_sync();
#pragma unroll
    for (int i = 0; i < kTileRows * kWidth; i += kWarp) {
      const int r = (i + lane_id()) / kWidth, f = lane_id() % kWidth;
      shared.x[r][f] = f < rows.width && real >> r & 1 ? features[r * int(rows.width) + f] : 0;
    }
    warp_sync();
    T total = 0;
#pragma unroll 4
    for (int r = 0; r < kTileRows; ++r) {
      const auto x = row(r);
      T sum = bias;
#pragma unroll
      for (int f = 0; f < kWidth; ++f) sum = std::fma(weights[f], x.at[f], sum);
      total += shared.h[r][lane_id()] = real >> r & 1 ? operand<Variant::kFast>(relu(sum)) : 0;
    }
    warp_sync();
    return total;
  }

  // Which of the loaded rows have a feature that is not finite.
  __device__ uint32_t broken_rows() const {
    const auto x = row(lane_id() % kTileRows);
    T zero = 0;
#pragma unroll
    for (int f = 0; f < kWidth; ++f) zero += x.at[f] - x.at[f];
    return ballot(zero != 0);
  }

  // Takes the gradient of h, product + constant, to this lane's weights, and to the features of the
  // tile's first `count` rows if grad_features is not null. It overwrites h.
  template <class Constant>
  __device__ void backward(const Product<T, Variant::kFast, kTileRows, kHidden>& product,
                           Constant constant, T* grad_features, int64_t first, int64_t count) {
    warp_sync();
    product.for_each(
        [&](int r, int j, T sum) { shared.h[r][j] = shared.h[r][j] <= 0 ? 0 : sum + constant(j); });
    warp_sync();
#pragma unroll 4
    for (int r = 0; r < kTileRows; ++r) {
      const auto x = row(r);
      const T grad = shared.h[r][lane_id()];
#pragma unroll
      for (int f = 0; f < kWidth; ++f) grad_weights[f] = std::fma(grad, x.at[f], grad_weights[f]);
      grad_bias += grad;
    }
    const int width = rows.width, size = grad_features ? min<int64_t>(count, kTileRows) * width : 0;
    for (int i = lane_id(); i < size; i += kWarp) {
      T sum = 0;
      for (int j = 0; j < kHidden; ++j)
        sum = std::fma(shared.h[i / width][j], T(hidden[j * (width + 1) + i % width]), sum);
      grad_features[first * width + i] = sum;
    }
  }

  // Calls add(i, value) for this lane's row of the hidden layer's gradient.
  template <class Add>
  __device__ void contribute(Add add) const {
    const int start = lane_id() * (rows.width + 1);
#pragma unroll
    for (int f = 0; f < kWidth; ++f)
      if (f < rows.width) add(start + f, grad_weights[f]);
    add(start + rows.width, grad_bias);
  }

 private:
  __device__ Packed<T, kWidth> row(int r) const {
    return *reinterpret_cast<const Packed<T, kWidth>*>(shared.x[r]);
  }
};

// Calls body(job) for this warp's share of the jobs.
template <class Body>
__device__ void share_among_warps(int64_t jobs, Body body) {
  for (int64_t job = thread_number() / kWarp; job < jobs;
       job += int64_t{gridDim.x} * (blockDim.x / kWarp))
    body(job);
}

}  // namespace rx
