// The lift's working set: the hidden activations of a few queries' real rows, packed.
// It fits the core's own caches, so the [rows, channels] tensors never reach memory.
#pragma once

#include <algorithm>

#include "common/neighborhood.h"
#include "cpu/product.h"
#include "kernels/lift_pool.h"

namespace rx {

template <class T>
RX_HOST_DEVICE void add_to(double* totals, Vec<T> v) {
  typedef double Wide __attribute__((vector_size(kLanes<T> * sizeof(double))));
  Wide sums;
  memcpy(&sums, totals, sizeof sums);
  sums += __builtin_convertvector(v, Wide);
  memcpy(totals, &sums, sizeof sums);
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

  LiftBlock(const Rows<T>& rows, const Folded<T>& hidden, int64_t begin, int64_t end)
      : rows_(rows), next_(begin), end_(end), weights_(hidden.weights) {}

  // Takes the next few queries and computes h. False when there are none.
  bool advance() {
    first_query = next_;
    queries = size = 0;
    do {
      if (next_ == end_) break;
      starts[queries++] = size;
      size += rows_.bins.filled(next_++);
    } while (size + rows_.bins.k <= kUsual + rows_.bins.k / 2 && queries < kUsual);
    starts[queries] = size;
    with_width([this](auto width) { this->template forward<decltype(width)::value>(); });
    std::fill_n(h + size * kHidden, kTileRows * kHidden, 0);  // products read whole tiles
    return queries > 0;
  }

  // Takes the gradient of h, [size, kHidden], through its ReLU to the layer's weights (adding to
  // grad_weights [width + 1, kHidden]) and to its input (adding to grad_features, if given).
  void backward(const T* grad, double* grad_weights, T* grad_features) const {
    with_width([&](auto width) {
      this->template add_weights_gradient<decltype(width)::value>(grad, grad_weights);
    });
    for (int q = 0; grad_features && q < queries; ++q) {
      T* out = grad_features + (first_query + q) * rows_.bins.k * rows_.width;
      for (int r = starts[q]; r < starts[q + 1]; ++r)
        for (int f = 0; f < rows_.width; ++f) {
          Vec<T> sum{};
          for (int c = 0; c < kHidden; c += W)
            sum = multiply_add(through_relu(grad, r, c), load(weights_ + f * kHidden + c), sum);
          *out++ += lane_sum(sum);
        }
    }
  }

  int64_t first_query;
  int queries, size;
  int starts[kUsual + 1];  // of each query's rows
  alignas(64) T h[kCapacity * kHidden];

 private:
  static constexpr int W = kLanes<T>;

  // The usual widths are constants, so that their weights and sums stay in registers. 0 is any.
  template <class Body>
  RX_HOST_DEVICE void with_width(Body body) const {
    if (rows_.width == kPaperFeatures)
      body(std::integral_constant<int, kPaperFeatures>{});
    else if (rows_.width == kPrincipalFeatures)
      body(std::integral_constant<int, kPrincipalFeatures>{});
    else if (rows_.width == kMaxLiftWidth)
      body(std::integral_constant<int, kMaxLiftWidth>{});
    else
      body(std::integral_constant<int, 0>{});
  }

  // As many vectors of channels as the registers hold for each feature.
  template <int kWidth>
  static constexpr int kVectors = kVectorBytes == 64 || kWidth == kPaperFeatures ? 2 : 1;

  template <int kWidth>
  void forward() {
    constexpr int V = kVectors<kWidth>;
    const int width = kWidth ? kWidth : rows_.width;
    for (int c = 0; c < kHidden; c += V * W) {
      Vec<T> weights[kMaxLiftWidth + 1][V];
#pragma GCC unroll 17
      for (int f = 0; f <= width; ++f)
        for (int v = 0; v < V; ++v) weights[f][v] = load(weights_ + f * kHidden + c + v * W);
      for (int q = 0; q < queries; ++q) {
        const T* x = rows_.of(first_query + q);
        for (int r = starts[q], end = starts[q + 1]; r < end; ++r, x += width)
#pragma GCC unroll 2
          for (int v = 0; v < V; ++v) {
            Vec<T> sum = weights[width][v];
#pragma GCC unroll 16
            for (int f = 0; f < width; ++f) sum = multiply_add(splat(x[f]), weights[f][v], sum);
            store(h + r * kHidden + c + v * W, relu(sum));
          }
      }
    }
  }

  template <int kWidth>
  void add_weights_gradient(const T* grad, double* grad_weights) const {
    constexpr int V = kVectors<kWidth>;
    const int width = kWidth ? kWidth : rows_.width;
    for (int c = 0; c < kHidden; c += V * W) {
      Vec<T> sums[kMaxLiftWidth + 1][V] = {};
      for (int q = 0; q < queries; ++q) {
        const T* x = rows_.of(first_query + q);
        for (int r = starts[q], end = starts[q + 1]; r < end; ++r, x += width)
#pragma GCC unroll 2
          for (int v = 0; v < V; ++v) {
            const Vec<T> g = through_relu(grad, r, c + v * W);
            sums[width][v] += g;
#pragma GCC unroll 16
            for (int f = 0; f < width; ++f) sums[f][v] = multiply_add(splat(x[f]), g, sums[f][v]);
          }
      }
#pragma GCC unroll 17
      for (int f = 0; f <= width; ++f)
        for (int v = 0; v < V; ++v) add_to<T>(grad_weights + f * kHidden + c + v * W, sums[f][v]);
    }
  }

  RX_HOST_DEVICE Vec<T> through_relu(const T* grad, int row, int channel) const {
    const int at = row * kHidden + channel;
    return load(h + at) <= 0 ? Vec<T>{} : load(grad + at);
  }

  const Rows<T>& rows_;
  int64_t next_, end_;
  const T* weights_;
};

}  // namespace rx
