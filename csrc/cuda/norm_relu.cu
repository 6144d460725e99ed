// Batch norm and ReLU in two passes each way: one for the channels' sums, one for the values. Only
// the input is saved; the backward pass finds the ReLU's mask again.
//
// A block takes a strip of channels in a slab of rows. The first launch leaves each slab's sums,
// and every block of the second adds up its strip's. A short table is one slab of narrow strips,
// and takes a single launch. Sums are about a nearby mean, so none needs doubles.
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "kernels/norm_relu.h"

namespace rx {
namespace {

constexpr int kWarps = 32, kThreads = kWarps * kWarp, kNarrow = 8;
constexpr int64_t kMostInOneSlab = 4096;

template <int kStrip>
struct Slabs {
  static constexpr int kDown = kThreads / kStrip;
  int strips, count;

  template <class T>
  Slabs(const Context& context, const Table<T>& table) : strips(ceil_div(table.channels, kStrip)) {
    const int64_t filling = multiprocessors(context) / max(strips, 1);
    count = kStrip == kNarrow ? 1 : clamp(filling, 1, max<int64_t>(1, table.rows() / (2 * kDown)));
  }
  int64_t blocks() const { return int64_t{strips} * count; }

  __device__ int slab() const { return blockIdx.x / strips; }
  __device__ int channel() const { return blockIdx.x % strips * kStrip + threadIdx.x % kStrip; }
  __device__ int down() const { return threadIdx.x / kStrip; }
  __device__ bool leads() const { return slab() == 0 && down() == 0; }

  // Calls use(element, is_real, load(element)) for this thread's rows, several loads at a time.
  template <class T, class Load, class Use>
  __device__ void along_rows(const Table<T>& table, Load load, Use use) const {
    constexpr int kAtOnce = 32 / sizeof(T);
    const int64_t rows = channel() < table.channels ? table.rows() : 0;
    const int step = count * kDown;
    const int64_t stride = step * table.channels;
    int64_t row = slab() * kDown + down();
    int64_t at = row * table.channels + channel();
    for (; row < rows; row += kAtOnce * step, at += kAtOnce * stride) {
      const int left = min<int64_t>(rows - row, INT32_MAX);
      decltype(load(at)) loaded[kAtOnce] = {};
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n)
        if (n * step < left) loaded[n] = load(at + n * stride);
      uint32_t padding = 0;
      for (int n = 0; table.lengths && n < kAtOnce && n * step < left; ++n)
        padding |= !table.is_real(row + n * step) << n;
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n)
        if (n * step < left) use(at + n * stride, !(padding >> n & 1), loaded[n]);
    }
  }

  // Calls use(partial) for this thread's part of its channel's partials, [count, channels].
  template <class Partial, class Use>
  __device__ void along_partials(const Partial* partials, int64_t channels, Use use) const {
    for (int slab = down(); channel() < channels && slab < count; slab += kDown)
      use(partials[slab * channels + channel()]);
  }

  // Gives each thread the sums over all those of its channel.
  template <class T, int kCount>
  __device__ void sum_down(T (&values)[kCount]) const {
    __shared__ T smem[kCount][kWarps][kStrip], totals[kCount][kStrip];
    const int across = threadIdx.x % kStrip;
#pragma unroll
    for (int v = 0; v < kCount; ++v) {
#pragma unroll
      for (int step = kStrip; step < kWarp; step *= 2) values[v] += from_partner(values[v], step);
      if (lane_id() < kStrip) smem[v][warp_id()][across] = values[v];
    }
    __syncthreads();
    if (warp_id() < kCount && lane_id() < kStrip) {
      T sums[4] = {};
#pragma unroll
      for (int w = 0; w < kWarps; ++w) sums[w % 4] += smem[warp_id()][w][across];
      totals[warp_id()][across] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    __syncthreads();
#pragma unroll
    for (int v = 0; v < kCount; ++v) values[v] = totals[v][across];
  }
};

// Some rows of one channel. `squares` is about their mean.
template <class T>
struct alignas(16) Spread {
  T rows, mean, squares;
};

template <class T>
class SpreadSum {
 public:
  __device__ void add(Spread<T> part) {
    origin_ = rows_ == 0 ? part.mean : origin_;
    const T offset = part.mean - origin_;
    rows_ += part.rows;
    sum_ = std::fma(part.rows, offset, sum_);
    squares_ = std::fma(part.rows * offset, offset, squares_ + part.squares);
  }

  template <int kStrip>
  __device__ Spread<T> over(const Slabs<kStrip>& slabs) const {
    T totals[2] = {rows_, std::fma(rows_, origin_, sum_)};
    slabs.sum_down(totals);
    const T mean = totals[1] / max<T>(totals[0], 1), gap = origin_ - mean;
    T squares[1] = {squares_ + gap * (2 * sum_ + rows_ * gap)};
    slabs.sum_down(squares);
    return {totals[0], mean, relu(squares[0])};
  }

 private:
  T rows_ = 0, origin_ = 0, sum_ = 0, squares_ = 0;
};

template <class T, int kStrip>
__device__ Spread<T> spread_of_slab(const Table<T>& input, const Slabs<kStrip>& slabs) {
  SpreadSum<T> sum;
  slabs.along_rows(
      input, [&](int64_t at) { return input.values[at]; },
      [&](int64_t, bool is_real, T x) {
        if (is_real) sum.add({1, x, 0});
      });
  return sum.over(slabs);
}

template <class T>
struct Channel {
  T mean, inverse_deviation, scale, bias;

  __device__ Channel(const Norm<T>& norm, int c, T mean, T variance)
      : mean(mean),
        inverse_deviation(1 / std::sqrt(variance + T(norm.eps))),
        scale(norm.weight[c] * inverse_deviation),
        bias(norm.bias[c]) {}
};

template <class T>
__global__ __launch_bounds__(kThreads) void sum_slabs(NormRelu<T> args, Slabs<kWarp> slabs,
                                                      Spread<T>* partials) {
  if (thread_number() == 0) args.running.count_batch();
  const Spread<T> spread = spread_of_slab(args.input, slabs);
  if (slabs.down() == 0 && slabs.channel() < args.input.channels)
    partials[slabs.slab() * args.input.channels + slabs.channel()] = spread;
}

// `of_all_ranks`, if given, has each channel's sums of x and of x^2, and the count of rows.
template <class T, int kStrip>
__global__ __launch_bounds__(kThreads) void normalize_slabs(NormRelu<T> args, Slabs<kStrip> slabs,
                                                            const Spread<T>* partials,
                                                            const double* of_all_ranks) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  Spread<T> spread{};
  if (kStrip == kNarrow) {
    if (thread_number() == 0) args.running.count_batch();
    spread = spread_of_slab(args.input, slabs);
  } else if (of_all_ranks) {
    const double* sums = of_all_ranks + 3 * c;
    const Statistics s = Statistics::from_sums(sums[0], sums[1], sums[2]);
    spread = {T(sums[2]), T(s.mean), T(s.variance * sums[2])};
  } else if (args.training) {
    SpreadSum<T> sum;
    slabs.along_partials(partials, channels, [&](Spread<T> part) { sum.add(part); });
    spread = sum.over(slabs);
  }
  const bool is_batch = has_statistics(spread.rows);
  const T mean = is_batch ? spread.mean : args.running.mean[c];
  const T variance = is_batch ? spread.squares / spread.rows : args.running.variance[c];
  const Channel<T> own(args.norm, c, mean, variance);
  slabs.along_rows(
      args.input, [&](int64_t at) { return args.input.values[at]; },
      [&](int64_t at, bool is_real, T x) {
        args.output[at] = is_real ? relu(normalize(x, own.mean, own.scale, own.bias)) : 0;
      });
  if (slabs.leads() && c == slabs.channel()) args.save(c, {mean, variance}, spread.rows);
}

template <class T>
struct Pair {
  T x, grad;
};

template <class T>
__device__ Channel<T> channel_used(const NormReluBackward<T>& args, int c) {
  // One warp converts the doubles for all.
  __shared__ T means[kWarp], variances[kWarp];
  if (warp_id() == 0) {
    means[lane_id()] = args.used(c).mean;
    variances[lane_id()] = args.used(c).variance;
  }
  __syncthreads();
  return {args.norm, c, means[lane_id()], variances[lane_id()]};
}

template <class T, int kStrip>
__device__ GradientSums<T> gradient_of_slab(const NormReluBackward<T>& args,
                                            const Slabs<kStrip>& slabs, const Channel<T>& own) {
  T sums[2] = {};
  slabs.along_rows(
      args.input, [&](int64_t at) { return Pair<T>{args.input.values[at], args.grad_output[at]}; },
      [&](int64_t, bool is_real, Pair<T> at) {
        if (!is_real) return;
        const T grad = through_relu(at.grad, normalize(at.x, own.mean, own.scale, own.bias));
        sums[0] = std::fma(grad, at.x - own.mean, sums[0]);
        sums[1] += grad;
      });
  slabs.sum_down(sums);
  return {sums[0], sums[1]};
}

template <class T>
__global__ __launch_bounds__(kThreads) void sum_slab_gradients(NormReluBackward<T> args,
                                                               Slabs<kWarp> slabs,
                                                               GradientSums<T>* partials) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  const GradientSums<T> sums = gradient_of_slab(args, slabs, channel_used(args, c));
  if (slabs.down() == 0 && c == slabs.channel()) partials[slabs.slab() * channels + c] = sums;
}

template <class T, int kStrip>
__global__ __launch_bounds__(kThreads) void apply_gradient(
    NormReluBackward<T> args, Slabs<kStrip> slabs, const GradientSums<T>* partials,
    const GradientSums<double>* of_all_ranks) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  const Channel<T> own = channel_used(args, c);
  GradientSums<T> sums;
  if (kStrip == kNarrow) {
    sums = gradient_of_slab(args, slabs, own);
  } else {
    T totals[2] = {};
    slabs.along_partials(partials, channels, [&](GradientSums<T> part) {
      totals[0] += part.centered;
      totals[1] += part.plain;
    });
    slabs.sum_down(totals);
    sums = {totals[0], totals[1]};
  }
  const GradientSums<T> all =
      of_all_ranks ? GradientSums<T>{T(of_all_ranks[c].centered), T(of_all_ranks[c].plain)} : sums;
  const auto norm =
      NormGradient<T>::from(all, args.norm.weight[c], own.inverse_deviation, args.rows());
  slabs.along_rows(
      args.input, [&](int64_t at) { return Pair<T>{args.input.values[at], args.grad_output[at]}; },
      [&](int64_t at, bool is_real, Pair<T> in) {
        args.grad_input[at] = is_real ? norm_relu_gradient(in.grad, in.x, own.mean, own.scale,
                                                           own.bias, norm.slope, norm.offset)
                                      : 0;
      });
  if (slabs.leads() && c == slabs.channel()) args.save(c, {sums.centered, sums.plain});
}

template <class T>
bool is_one_slab(const Context& context, const Table<T>& table) {
  return table.rows() <= kMostInOneSlab && !context.has_ranks();
}

}  // namespace

template <class T>
void norm_relu(const Context& context, const NormRelu<T>& args) {
  // A cumulative average reads the count of batches, so an earlier launch must raise it.
  if (args.training && is_one_slab(context, args.input) && args.running.momentum >= 0) {
    const Slabs<kNarrow> slabs(context, args.input);
    return launch(context, normalize_slabs<T, kNarrow>, slabs.blocks(), kThreads, args, slabs,
                  nullptr, nullptr);
  }
  const Slabs<kWarp> slabs(context, args.input);
  const int64_t channels = args.input.channels;
  auto* const partials =
      args.training ? context.scratch<Spread<T>>(slabs.count * channels) : nullptr;
  if (args.training) launch(context, sum_slabs<T>, slabs.blocks(), kThreads, args, slabs, partials);
  double* const sums =
      args.training && context.has_ranks() ? context.scratch<double>(3 * channels) : nullptr;
  if (sums) {
    for_each(context, channels, [=] __device__(int64_t c) {
      Vec3<double> total{};
      for (int slab = 0; slab < slabs.count; ++slab) {
        const Spread<T> part = partials[slab * channels + c];
        const double sum = double(part.rows) * part.mean;
        total = total + Vec3<double>{sum, part.squares + sum * part.mean, part.rows};
      }
      store_point(sums, c, total);
    });
    context.sum_over_ranks(sums);
  }
  launch(context, normalize_slabs<T, kWarp>, slabs.blocks(), kThreads, args, slabs, partials, sums);
}
RX_INSTANTIATE(norm_relu, NormRelu)

template <class T>
void norm_relu_backward(const Context& context, const NormReluBackward<T>& args) {
  if (is_one_slab(context, args.input)) {
    const Slabs<kNarrow> slabs(context, args.input);
    return launch(context, apply_gradient<T, kNarrow>, slabs.blocks(), kThreads, args, slabs,
                  nullptr, nullptr);
  }
  const Slabs<kWarp> slabs(context, args.input);
  const int64_t channels = args.input.channels;
  auto* const partials = context.scratch<GradientSums<T>>(slabs.count * channels);
  launch(context, sum_slab_gradients<T>, slabs.blocks(), kThreads, args, slabs, partials);
  auto* const sums =
      context.has_ranks() ? context.scratch<GradientSums<double>>(channels) : nullptr;
  if (sums) {
    for_each(context, channels, [=] __device__(int64_t c) {
      GradientSums<double> total{};
      for (int slab = 0; slab < slabs.count; ++slab) {
        total.centered += partials[slab * channels + c].centered;
        total.plain += partials[slab * channels + c].plain;
      }
      sums[c] = total;
    });
    context.sum_over_ranks(sums);
  }
  launch(context, apply_gradient<T, kWarp>, slabs.blocks(), kThreads, args, slabs, partials, sums);
}
RX_INSTANTIATE(norm_relu_backward, NormReluBackward)

}  // namespace rx
