// The moments that stand in for the lift's batch norms, and the dense part of its backward pass.
// Short runs of rows are summed in T and added up in double.
#include "cpu/lift_block.h"
#include "cpu/parallel.h"

namespace rx {
namespace {

void mirror_upper_triangle(double* matrix, int size) {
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

}  // namespace

template <class T>
void feature_moments(const Context& context, const FeatureMoments<T>& args) {
  const int size = args.rows.width + 1;
  parallel_sum(context.threads, args.rows.bins.queries, 4 * lift_grain(args.rows), size * size,
               args.moments, [&](int64_t begin, int64_t end, double* moments) {
                 add_feature_moments(args.rows, begin, end, moments);
               });
  mirror_upper_triangle(args.moments, size);
}
RX_INSTANTIATE(feature_moments, FeatureMoments)

template <class T>
void hidden_moments(const Context& context, const HiddenMoments<T>& args) {
  constexpr int kSize = kHidden + 1, W = kLanes<T>, kRows = 4;
  const auto add_range = [&](int64_t begin, int64_t end, double* moments) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, args.hidden, begin, end);
    while (block->advance()) {
      const T* h = block->h;
      for (int row = 0; row < kHidden; row += kRows)
        for (int column = row / kTileColumns<T> * kTileColumns<T>; column < kHidden;
             column += kTileColumns<T>)
          multiply_tile<kRows>(
              Strided<T>{h, 1, kHidden}, h, kHidden, block->size, row, column,
              [&](int i, int j, Vec<T> v) { add_to<T>(moments + i * kSize + j, v); });
      Vec<T> sums[kHidden / W] = {};
      for (int r = 0; r < block->size; ++r)
        for (int c = 0; c < kHidden; c += W) sums[c / W] += load(h + r * kHidden + c);
      for (int c = 0; c < kHidden; ++c) moments[c * kSize + kHidden] += sums[c / W][c % W];
      moments[kSize * kSize - 1] += block->size;
    }
  };
  parallel_sum(context.threads, args.rows.bins.queries, lift_grain(args.rows), kSize * kSize,
               args.moments, add_range);
  mirror_upper_triangle(args.moments, kSize);
}
RX_INSTANTIATE(hidden_moments, HiddenMoments)

template <class T>
void hidden_moments_backward(const Context& context, const HiddenMomentsBackward<T>& args) {
  const int width = args.rows.width;
  alignas(64) T slope[(kHidden + 1) * kHidden];  // its last row is the constant term
  for (int i = 0; i <= kHidden; ++i)
    for (int j = 0; j < kHidden; ++j) slope[i * kHidden + j] = args.slope(i, j);

  const auto add_range = [&](int64_t begin, int64_t end, double* grad_weights) {
    const auto block = std::make_unique<LiftBlock<T>>(args.rows, args.hidden, begin, end);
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
  double total[(kMaxLiftWidth + 1) * kHidden];
  parallel_sum(context.threads, args.rows.bins.queries, lift_grain(args.rows),
               (width + 1) * kHidden, total, add_range);
  transpose(args.grad_hidden, total, width + 1, kHidden);
}
RX_INSTANTIATE(hidden_moments_backward, HiddenMomentsBackward)

}  // namespace rx
