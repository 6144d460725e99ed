// The maximum over a cloud's rows. They stream past the maxima and argmax so far, which stay in
// the first-level cache; threads take clouds, or strips of one cloud's channels.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/clouds.h"
#include "kernels/dense_max.h"

namespace rx {
namespace {

// Takes kRows rows from `first` at once, which saves loading and storing the maxima for each.
template <int kRows, class T>
RX_HOST_DEVICE void take_rows(const T* values, int64_t channels, int64_t first, int64_t width,
                              T* largest, Int<T>* argmax) {
  int64_t c = 0;
  for (; c + kLanes<T> <= width; c += kLanes<T>) {
    Vec<T> best = load(largest + c);
    Vec<Int<T>> where = load(argmax + c);
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> value = load(values + (first + r) * channels + c);
      const auto keep = stays_max(best, value);
      best = keep ? best : value;
      where = keep ? where : splat<Int<T>>(first + r);
    }
    store(largest + c, best);
    store(argmax + c, where);
  }
  for (; c < width; ++c)
    for (int64_t row = first; row < first + kRows; ++row)
      if (const T value = values[row * channels + c]; !stays_max(largest[c], value)) {
        largest[c] = value;
        argmax[c] = row;
      }
}

}  // namespace

template <class T>
void dense_max(const Context& context, const DenseMax<T>& args) {
  constexpr int kRows = 4;
  const Cloud<T>& products = args.products;
  check_ptr(context, products, args.batch);
  const int64_t channels = args.channels,
                rows = products.rows(args.batch) / max<int64_t>(args.batch, 1);
  parallel_strips(context.threads, args.batch, rows, channels,
                  [&](int64_t b, int64_t begin, int64_t end) {
                    const int64_t size = products.length(b), width = end - begin;
                    const T* values = products.row(b, 0) + begin;
                    const Buffer<T> largest(width);
                    const Buffer<Int<T>> argmax(width);
                    std::fill_n(largest.get(), width, -infinity<T>());
                    std::fill_n(argmax.get(), width, -1);
                    int64_t row = 0;
                    for (; row + kRows <= size; row += kRows)
                      take_rows<kRows>(values, channels, row, width, largest.get(), argmax.get());
                    for (; row < size; ++row)
                      take_rows<1>(values, channels, row, width, largest.get(), argmax.get());
                    for (int64_t c = 0; c < width; ++c)
                      args.finish(b, begin + c, largest[c], argmax[c]);
                  });
}
RX_INSTANTIATE(dense_max, DenseMax)

}  // namespace rx
