// The lift's working set: the real rows of a few queries, packed, and their hidden activations.
// It fits the core's own caches, so the [rows, channels] tensors never reach memory.
#pragma once

#include <algorithm>

#include "common/neighborhood.h"
#include "cpu/product.h"
#include "kernels/lift_pool.h"

namespace rx {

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
    multiply<kHidden>(Strided<T>{x_, kStep, 1}, weights_, size, width_ + 1,
                      [this](int r, int c, Vec<T> v) { store(h + r * kHidden + c, relu(v)); });
    return queries > 0;
  }

  // Takes the gradient of h before its ReLU, [size, kHidden], to the layer's weights (adding to
  // grad_weights [width + 1, kHidden]) and to its input (adding to grad_features, if given).
  void backward(const T* grad, double* grad_weights, T* grad_features) const {
    multiply<kHidden, 5>(Strided<T>{x_, 1, kStep}, grad, width_ + 1, size,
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
