// Batch norm and ReLU in two passes each way: one for the channels' sums, one for the values. Only
// the input is saved; the backward pass finds the ReLU's mask again.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/ranks.h"
#include "kernels/norm_relu.h"

namespace rx {
namespace {

template <class T>
int64_t row_grain(const Table<T>& table) {
  return 32768 / (table.channels + 1);
}

template <class T>
struct Channels {
  Channels(const Norm<T>& norm, const double* statistics, int64_t count)
      : mean(count), scale(count) {
    for (int64_t c = 0; c < count; ++c) {
      mean[c] = statistics[c];
      scale[c] = norm.scale({statistics[c], statistics[count + c]}, c);
    }
  }

  Buffer<T> mean, scale;
};

// Calls body(at) along a row, where at(array) is a vector of the array's channels or, at the end of
// the row, one of them, and at.set(array, value) writes the same.
template <class T, class Body>
RX_HOST_DEVICE void along_channels(int64_t channels, Body body) {
  struct Wide {
    int64_t c;
    Vec<T> operator()(const T* array) const { return load(array + c); }
    void set(T* array, Vec<T> value) const { store(array + c, value); }
  };
  struct Narrow {
    int64_t c;
    T operator()(const T* array) const { return array[c]; }
    void set(T* array, T value) const { array[c] = value; }
  };
  int64_t c = 0;
  for (; c + kLanes<T> <= channels; c += kLanes<T>) body(Wide{c});
  for (; c < channels; ++c) body(Narrow{c});
}

// sums[2 * channels + 1]: over real rows, of x, of x^2, then of 1.
template <class T>
void sum_rows(const Context& context, const Table<T>& input, double* totals) {
  const int64_t channels = input.channels;
  const auto add_range = [&](int64_t begin, int64_t end, double* __restrict sums) {
    for (int64_t row = begin; row < end; ++row) {
      if (!input.is_real(row)) continue;
      const T* x = input.values + row * channels;
      for (int64_t c = 0; c < channels; ++c) sums[c] += x[c];
      for (int64_t c = 0; c < channels; ++c) sums[channels + c] += double(x[c]) * x[c];
      sums[2 * channels] += 1;
    }
  };
  parallel_sum(context.threads, input.rows(), row_grain(input), 2 * channels + 1, totals,
               add_range);
}

// totals[2, channels]: GradientSums, of the gradient that passes the ReLU.
template <class T>
void sum_gradients(const Context& context, const NormReluBackward<T>& args,
                   const Channels<T>& known, double* totals) {
  constexpr int kRun = 32;  // rows summed in T before they join the total in double
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  const auto add_range = [&](int64_t begin, int64_t end, double* partial) {
    const T *mean = known.mean.get(), *scale = known.scale.get(), *bias = args.norm.bias;
    const Buffer<T> sums(2 * channels);
    T* centered = sums.get();
    T* plain = sums.get() + channels;
    for (int64_t run = begin; run < end; run += kRun) {
      std::fill_n(sums.get(), 2 * channels, 0);
      for (int64_t row = run; row < min(run + kRun, end); ++row) {
        if (!input.is_real(row)) continue;
        const T *x = input.values + row * channels, *grad = args.grad_output + row * channels;
        along_channels<T>(channels, [&](auto at) {
          const auto g = through_relu(at(grad), normalize(at(x), at(mean), at(scale), at(bias)));
          at.set(centered, at(centered) + g * (at(x) - at(mean)));
          at.set(plain, at(plain) + g);
        });
      }
      for (int64_t i = 0; i < 2 * channels; ++i) partial[i] += sums[i];
    }
  };
  parallel_sum(context.threads, input.rows(), row_grain(input), 2 * channels, totals, add_range);
}

}  // namespace

template <class T>
void norm_relu(const Context& context, const NormRelu<T>& args) {
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  double* const sums = args.statistics;  // each is replaced once it has been read
  if (args.training) {
    sum_rows(context, input, sums);
    sum_over_ranks(context, sums, 2 * channels + 1);
    args.running.count_batch();
  }
  const double rows = args.training ? sums[2 * channels] : 0;
  for (int64_t c = 0; c < channels; ++c) {
    const Statistics used = has_statistics(rows)
                                ? Statistics::from_sums(sums[c], sums[channels + c], rows)
                                : args.running[c];
    args.save(c, used, rows);
  }
  const Channels<T> known(args.norm, args.statistics, channels);
  parallel_ranges(context.threads, input.rows(), row_grain(input), [&](int64_t begin, int64_t end) {
    const T *mean = known.mean.get(), *scale = known.scale.get(), *bias = args.norm.bias;
    for (int64_t row = begin; row < end; ++row) {
      const T* x = input.values + row * channels;
      T* y = args.output + row * channels;
      if (!input.is_real(row))
        std::fill_n(y, channels, 0);
      else
        along_channels<T>(channels, [&](auto at) {
          at.set(y, relu(normalize(at(x), at(mean), at(scale), at(bias))));
        });
    }
  });
}
RX_INSTANTIATE(norm_relu, NormRelu)

template <class T>
void norm_relu_backward(const Context& context, const NormReluBackward<T>& args) {
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  const Channels<T> known(args.norm, args.statistics, channels);
  const Buffer<double> sums(2 * channels);
  sum_gradients(context, args, known, sums.get());
  for (int64_t c = 0; c < channels; ++c) args.save(c, {sums[c], sums[channels + c]});
  sum_over_ranks(context, sums.get(), 2 * channels);

  const Buffer<T> slopes(channels), offsets(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const NormGradient<double> gradient =
        args.norm.gradient(args.used(c), c, {sums[c], sums[channels + c]}, args.rows());
    slopes[c] = gradient.slope;
    offsets[c] = gradient.offset;
  }
  parallel_ranges(context.threads, input.rows(), row_grain(input), [&](int64_t begin, int64_t end) {
    const T *mean = known.mean.get(), *scale = known.scale.get(), *bias = args.norm.bias;
    const T *slope = slopes.get(), *offset = offsets.get();
    for (int64_t row = begin; row < end; ++row) {
      const T *x = input.values + row * channels, *grad = args.grad_output + row * channels;
      T* out = args.grad_input + row * channels;
      if (!input.is_real(row))
        std::fill_n(out, channels, 0);
      else
        along_channels<T>(channels, [&](auto at) {
          at.set(out, norm_relu_gradient(at(grad), at(x), at(mean), at(scale), at(bias), at(slope),
                                         at(offset)));
        });
    }
  });
}
RX_INSTANTIATE(norm_relu_backward, NormReluBackward)

}  // namespace rx
