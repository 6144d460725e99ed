// The lift's working set: the real rows of a few queries, packed, and their hidden activations.
// It fits the core's own caches, so the [rows, channels] tensors never reach memory. Every product
// is the one register-tiled routine below, with channels along the lanes.
#pragma once

#include <algorithm>

#include "common/neighborhood.h"
#include "cpu/buffer.h"
#include "kernels/lift_pool.h"

namespace rx {

// A matrix whose element (i, j) is data[i * row_step + j * column_step].
template <class T>
struct Strided {
  const T* data;
  int row_step, column_step;
};

// A tile is this many vectors wide, and as tall as the registers allow.
template <class T>
constexpr int kTileVectors = min(kVectorBytes == 64 ? 4 : 2, kHidden / kLanes<T>);
template <class T>
constexpr int kTileColumns = kTileVectors<T> * kLanes<T>;
constexpr int kTileRows = 6;

// Calls finish(i, j, vector) with the tile of a b that starts at (row, column).
template <int kRows, class T, class Finish>
RX_HOST_DEVICE void multiply_tile(Strided<T> a, const T* b, int b_step, int depth, int row,
                                  int column, Finish finish) {
  constexpr int W = kLanes<T>, kVectors = kTileVectors<T>;
  Vec<T> sums[kRows][kVectors] = {};
  const T* left = a.data + row * a.row_step;
  b += column;
#pragma GCC unroll 4
  for (int d = 0; d < depth; ++d, left += a.column_step, b += b_step) {
    Vec<T> right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * W);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> factor = splat(left[r * a.row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = multiply_add(factor, right[v], sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) finish(row + r, column + v * W, sums[r][v]);
}

// The whole product with b [depth, columns]. `rows` is rounded up to a multiple of kRows.
template <int kRows = kTileRows, class T, class Finish>
RX_HOST_DEVICE void multiply(Strided<T> a, const T* b, int rows, int depth, int columns,
                             Finish finish) {
  for (int row = 0; row < rows; row += kRows)
    for (int column = 0; column < columns; column += kTileColumns<T>)
      multiply_tile<kRows>(a, b, columns, depth, row, column, finish);
}

template <class T>
RX_HOST_DEVICE void add_to(double* totals, Vec<T> v) {
  for (int lane = 0; lane < kLanes<T>; ++lane) totals[lane] += v[lane];
}

// A layer with its batch norm folded in: [width + 1, channels], the shift last.
template <class T>
struct Folded {
  alignas(64) T weights[(kHidden + 1) * kLifted];

  template <class AffineOf>
  Folded(const NormedLinear<T>& layer, AffineOf affine_of) {
    const int channels = layer.channels, width = layer.width;
    for (int c = 0; c < channels; ++c) {
      const Affine affine = affine_of(c);
      const T scale = affine.scale;
      for (int j = 0; j < width; ++j) weights[j * channels + c] = layer.row(c)[j] * scale;
      weights[width * channels + c] = affine.shift;
    }
  }
};

// How many queries are worth a thread: 2,048 rows, or down to 512 where there are few in all.
template <class T>
int64_t lift_grain(const Rows<T>& rows) {
  return clamp(rows.bins.queries / 4, 512 / (rows.bins.k + 1), 2048 / (rows.bins.k + 1));
}

template <class T>
class LiftBlock {
 public:
  static constexpr int kCapacity = kMaxLiftSlots + 2 * kTileRows, kUsual = 96;
  static constexpr int kStep = kMaxLiftWidth + 4;  // of a row of x: its features, then a 1

  LiftBlock(const Rows<T>& rows, const Folded<T>& hidden, int64_t begin, int64_t end)
      : rows_(rows), width_(rows.width), next_(begin), end_(end), weights_(hidden.weights) {
    const int used = min<int64_t>(kCapacity, (end - begin) * rows.bins.k + kTileRows);
    std::fill_n(x_, used * kStep, 0);
    for (int r = 0; r < used; ++r) x_[r * kStep + width_] = 1;
  }

  // Packs the next few queries and computes h. False when there are none.
  bool advance() {
    first_query = next_;
    queries = size = 0;
    do {
      if (next_ == end_) break;
      const T* features = rows_.of(next_);
      const int filled = rows_.bins.filled(next_++);
      if (width_ == kPaperFeatures)
        pack<kPaperFeatures>(features, filled);
      else if (width_ == kPrincipalFeatures)
        pack<kPrincipalFeatures>(features, filled);
      else
        for (int j = 0; j < filled; ++j) std::copy_n(features + j * width_, width_, x(size + j));
      starts[queries++] = size;
      size += filled;
    } while (size + rows_.bins.k <= kUsual + rows_.bins.k / 2 && queries < kUsual);
    starts[queries] = size;
    multiply(Strided<T>{x_, kStep, 1}, weights_, size, width_ + 1, kHidden,
             [this](int r, int c, Vec<T> v) { store(h + r * kHidden + c, relu(v)); });
    return queries > 0;
  }

  // Takes the gradient of h before its ReLU, [size, kHidden], to the layer's weights (adding to
  // grad_weights [width + 1, kHidden]) and to its input (adding to grad_features, if given).
  void backward(const T* grad, double* grad_weights, T* grad_features) const {
    multiply<5>(Strided<T>{x_, 1, kStep}, grad, width_ + 1, size, kHidden,
                [&](int f, int c, Vec<T> v) {
                  if (f <= width_) add_to<T>(grad_weights + f * kHidden + c, v);
                });
    for (int q = 0; grad_features && q < queries; ++q) {
      T* out = grad_features + (first_query + q) * rows_.bins.k * width_;
      for (int r = starts[q]; r < starts[q + 1]; ++r)
        for (int f = 0; f < width_; ++f) {
          Vec<T> sum{};
          for (int c = 0; c < kHidden; c += kLanes<T>)
            sum = multiply_add(load(grad + r * kHidden + c), load(weights_ + f * kHidden + c), sum);
          *out++ += lane_sum(sum);
        }
    }
  }

  int64_t first_query;
  int queries, size;
  int starts[kUsual + 1];  // of each query's rows
  alignas(64) T h[kCapacity * kHidden];

 private:
  T* x(int r) { return x_ + r * kStep; }

  template <int kWidth>
  void pack(const T* features, int count) {
    T* to = x(size);
    for (int j = 0; j < count; ++j)
      memcpy(to + j * kStep, features + j * kWidth, kWidth * sizeof(T));
  }

  const Rows<T>& rows_;
  int width_;
  int64_t next_, end_;
  const T* weights_;
  alignas(64) T x_[kCapacity * kStep];
};

}  // namespace rx
