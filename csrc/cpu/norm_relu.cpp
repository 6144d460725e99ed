// Batch norm and ReLU in two passes each way: one for the channels' sums, one for the values. Only
// the input is saved; the backward pass finds the ReLU's mask again.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "kernels.h"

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
      const Statistics s = Statistics::load(statistics, count, c);
      mean[c] = s.mean, scale[c] = norm.scale(s, c);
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

}  // namespace

template <class T>
void norm_relu_sums(const Context& context, const NormReluSums<T>& args) {
  const Table<T> input = args.input;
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
  parallel_sum(context.threads, input.rows(), row_grain(input), 2 * channels + 1, args.sums,
               add_range);
}
RX_INSTANTIATE(norm_relu_sums, NormReluSums)

template <class T>
void norm_relu(const Context& context, const NormRelu<T>& args) {
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  for (int64_t c = 0; c < channels; ++c) args.statistics_of(c).store(args.statistics, channels, c);
  args.statistics[2 * channels] = args.count();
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
void norm_relu_backward_sums(const Context& context, const NormReluBackwardSums<T>& args) {
  constexpr int kRun = 32;  // rows summed in T before they join the total in double
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  const Channels<T> known(args.norm, args.statistics, channels);
  const auto add_range = [&](int64_t begin, int64_t end, double* totals) {
    const T *mean = known.mean.get(), *scale = known.scale.get(), *bias = args.norm.bias;
    const Buffer<T> sums(2 * channels);
    T* to_gain = sums.get();
    T* to_bias = sums.get() + channels;
    for (int64_t run = begin; run < end; run += kRun) {
      std::fill_n(to_gain, channels, 0), std::fill_n(to_bias, channels, 0);
      for (int64_t row = run; row < min(run + kRun, end); ++row) {
        if (!input.is_real(row)) continue;
        const T *x = input.values + row * channels, *grad = args.grad_output + row * channels;
        along_channels<T>(channels, [&](auto at) {
          const auto g = through_relu(at(grad), normalize(at(x), at(mean), at(scale), at(bias)));
          at.set(to_gain, at(to_gain) + g * (at(x) - at(mean)));
          at.set(to_bias, at(to_bias) + g);
        });
      }
      for (int64_t c = 0; c < channels; ++c)
        totals[c] += to_gain[c], totals[channels + c] += to_bias[c];
    }
  };
  const Buffer<double> totals(2 * channels);
  parallel_sum(context.threads, input.rows(), row_grain(input), 2 * channels, totals.get(),
               add_range);
  for (int64_t i = 0; i < 2 * channels; ++i) args.finish(i, totals[i]);
}
RX_INSTANTIATE(norm_relu_backward_sums, NormReluBackwardSums)

template <class T>
void norm_relu_backward(const Context& context, const NormReluBackward<T>& args) {
  const Table<T> input = args.input;
  const int64_t channels = input.channels;
  const Channels<T> known(args.norm, args.statistics, channels);
  const Buffer<T> slopes(channels), offsets(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const NormGradient gradient = args.gradient_of(c);
    slopes[c] = gradient.slope, offsets[c] = gradient.offset;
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
