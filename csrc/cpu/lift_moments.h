// The moments that stand in for the lift's batch norms, and the dense part of its backward pass.
// Short runs of rows are summed in T and added up in double.
#pragma once

#include "cpu/lift_block.h"
#include "cpu/parallel.h"

namespace rx {

inline void mirror_upper_triangle(double* matrix, int size) {
  for (int i = 0; i < size; ++i)
    for (int j = 0; j < i; ++j) matrix[i * size + j] = matrix[j * size + i];
}

// Adds rows [begin, end) to the upper triangle, in double throughout: raw features can be far from
// centred. Rows lie along the lanes, since there are few columns.
template <class T>
void add_feature_moments(const Rows<T>& rows, int64_t begin, int64_t end, double* moments) {
  constexpr int W = kLanes<double>, kRun = 256, kStep = kRun + kMaxLiftSlots + 4 * W + 1;
  const int width = rows.width;
  const Buffer<double> columns((width + 1) * kStep);
  for (int64_t q = begin; q < end;) {
    int size = 0;
    for (; q < end && size < kRun; ++q) {
      const int filled = rows.bins.filled(q);
      const T* features = rows.of(q);
      for (int f = 0; f < width; ++f)
        for (int j = 0; j < filled; ++j) columns[f * kStep + size + j] = features[j * width + f];
      size += filled;
    }
    std::fill_n(&columns[width * kStep], size, 1);
    for (int f = 0; f <= width; ++f) std::fill_n(&columns[f * kStep + size], 4 * W, 0);
    for (int i = 0; i <= width; ++i)
      for (int j = i; j <= width; ++j) {
        Vec<double> sums[4] = {};
        for (int r = 0; r < size; r += 4 * W)
          for (int v = 0; v < 4; ++v)
            sums[v] = multiply_add(load(&columns[i * kStep + r + v * W]),
                                   load(&columns[j * kStep + r + v * W]), sums[v]);
        moments[i * (width + 1) + j] += lane_sum(sums[0] + sums[1] + sums[2] + sums[3]);
      }
  }
}

// The sum over real rows of [x; 1] [x; 1]^T.
template <class T>
void sum_feature_products(const Context& context, const Rows<T>& rows, double* products) {
  const int size = rows.width + 1;
  parallel_sum(context.threads, rows.bins.queries, 4 * lift_grain(rows), size * size, products,
               [&](int64_t begin, int64_t end, double* partial) {
                 add_feature_moments(rows, begin, end, partial);
               });
  mirror_upper_triangle(products, size);
}

// The same of h.
template <class T>
void sum_hidden_products(const Context& context, const Rows<T>& rows, const Folded<T>& hidden,
                         double* products) {
  constexpr int kSize = kHidden + 1, W = kLanes<T>, kRows = 4;
  const auto add_range = [&](int64_t begin, int64_t end, double* partial) {
    const auto block = std::make_unique<LiftBlock<T>>(rows, hidden, begin, end);
    while (block->advance()) {
      const T* h = block->h;
      for (int row = 0; row < kHidden; row += kRows)
        for (int column = row / kTileColumns<T> * kTileColumns<T>; column < kHidden;
             column += kTileColumns<T>)
          multiply_tile<kRows>(
              Strided<T>{h, 1, kHidden}, h, kHidden, block->size, row, column,
              [&](int i, int j, Vec<T> v) { add_to<T>(partial + i * kSize + j, v); });
      Vec<T> sums[kHidden / W] = {};
      for (int r = 0; r < block->size; ++r)
        for (int c = 0; c < kHidden; c += W) sums[c / W] += load(h + r * kHidden + c);
      for (int c = 0; c < kHidden; ++c) partial[c * kSize + kHidden] += sums[c / W][c % W];
      partial[kSize * kSize - 1] += block->size;
    }
  };
  parallel_sum(context.threads, rows.bins.queries, lift_grain(rows), kSize * kSize, products,
               add_range);
  mirror_upper_triangle(products, kSize);
}

// A layer's moments, from the products of its input.
template <class T>
void multiply_moments(const NormedLinear<T>& layer, const double* products, double* moments) {
  constexpr int W = kLanes<double>;
  const int side = layer.width + 1, whole = layer.width / W * W;
  for (int c = 0; c < layer.channels; ++c) {
    const T* w = layer.row(c);
    for (int j = 0; j < whole; j += W) {
      Vec<double> sum{};
      for (int i = 0; i < layer.width; ++i)
        sum = multiply_add(splat<double>(w[i]), load(products + i * side + j), sum);
      store(moments + c * side + j, sum);
    }
    for (int j = whole; j < side; ++j) {
      double sum = 0;
      for (int i = 0; i < layer.width; ++i) sum += w[i] * products[j * side + i];
      moments[c * side + j] = sum;
    }
  }
  std::copy_n(products + layer.width * side, side, moments + layer.channels * side);
}

// Adds to sums[width + 1, kHidden], and to the features' gradient, what comes to h through the
// output layer's statistics: an affine function of h.
template <class T>
void add_dense_gradient(const Context& context, const LiftPoolBackward<T>& args,
                        const Folded<T>& hidden, const NormGradient<double>* norms, double* sums) {
  const NormedLinear<T>& output = args.output.layer;
  alignas(64) T factors[kLifted * (kHidden + 1)];
  for (int c = 0; c < kLifted; ++c) {
    T* row = factors + c * (kHidden + 1);
    for (int i = 0; i < kHidden; ++i) row[i] = T(norms[c].slope) * output.row(c)[i];
    row[kHidden] = norms[c].offset - norms[c].slope * output.saved_norm(c).statistics.mean;
  }
  alignas(64) T slope[(kHidden + 1) * kHidden];  // its last row is the constant term
  multiply<3>(Strided<T>{factors, 1, kHidden + 1}, output.linear, kHidden + 1, kLifted, kHidden,
              [&](int i, int j, Vec<T> v) { store(slope + i * kHidden + j, v); });

  const auto add_range = [&](int64_t begin, int64_t end, double* grad_weights) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, hidden, begin, end);
    const Buffer<T> buffer(LiftBlock<T>::kCapacity * kHidden);
    T *const grad = buffer.get(), *const h = block->h;
    while (block->advance()) {
      multiply(Strided<T>{h, kHidden, 1}, slope, block->size, kHidden, kHidden,
               [&](int r, int c, Vec<T> v) {
                 v += load(slope + kHidden * kHidden + c);
                 store(grad + r * kHidden + c, load(h + r * kHidden + c) <= 0 ? Vec<T>{} : v);
               });
      block->backward(grad, grad_weights, args.grad_features);
    }
  };
  const int size = (args.rows.width + 1) * kHidden;
  double total[(kMaxLiftWidth + 1) * kHidden];
  parallel_sum(context.threads, args.rows.bins.queries, lift_grain(args.rows), size, total,
               add_range);
  for (int i = 0; i < size; ++i) sums[i] += total[i];
}

}  // namespace rx
