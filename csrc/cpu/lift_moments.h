// The moments that stand in for the lift's batch norms.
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
template <class Factor, class T>
void sum_hidden_products(const Context& context, const Rows<T>& rows, const Folded<T>& hidden,
                         double* products) {
  constexpr int kSize = kHidden + 1, W = kLanes<T>, kRows = 8;
  const auto add_range = [&](int64_t begin, int64_t end, double* partial) {
    const auto block = std::make_unique<LiftBlock<T>>(rows, hidden, begin, end);
    const Buffer<Factor> room(LiftBlock<T>::kCapacity * kHidden);
    const auto add = [&](int i, int j, Vec<T> v) { add_to<T>(partial + i * kSize + j, v); };
    while (block->advance()) {
      const Factor* h = pair_runs<kHidden>(block->h, block->size, room.get());
      const int depth = (block->size + kPacked<Factor> - 1) / kPacked<Factor>;
      const Strided<Factor> transposed{h, 1, kHidden};
      for (int row = 0; row < kHidden; row += kRows)
        for (int column = row / W * W; column < kHidden; column += W)
          multiply_tile<kRows, 1>(transposed, h, kHidden, depth, row, column, add);
      // The sums are of the same rounded factors, or variances would lose their precision.
      const Factor one = kOne<Factor>;
      multiply<kHidden, 1>(Strided<Factor>{&one, 0, 0}, h, 1, depth, [&](int, int c, Vec<T> v) {
        for (int lane = 0; lane < W; ++lane) partial[(c + lane) * kSize + kHidden] += v[lane];
      });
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

}  // namespace rx
