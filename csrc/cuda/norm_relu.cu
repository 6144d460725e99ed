// Batch norm and ReLU in two passes each way: one for the channels' sums, one for the values. A
// block takes 32 channels, one a lane, of a slab of rows, so each thread works out its channel's
// constants once. Only the input is saved; the backward pass finds the ReLU's mask again.
#include "cuda/partials.cuh"
#include "kernels.h"

namespace rx {
namespace {

constexpr int kWarps = 8;

struct Slabs {
  int64_t strips, count;

  template <class T>
  Slabs(const Context& context, const Table<T>& table) : strips(ceil_div(table.channels, kWarp)) {
    const int64_t resident = 8 * multiprocessors(context) / max<int64_t>(strips, 1);
    count = max<int64_t>(1, min(resident, ceil_div(table.rows(), 4 * kWarps)));
  }
  int64_t blocks() const { return strips * count; }

  __device__ int64_t slab() const { return blockIdx.x / unsigned(strips); }
  __device__ int64_t channel() const {
    return int64_t{blockIdx.x % unsigned(strips)} * kWarp + lane_id();
  }

  // Calls body(element, is_real) for this thread's rows of its channel.
  template <class T, class Body>
  __device__ void along_rows(const Table<T>& table, Body body) const {
    const int64_t c = channel();
#pragma unroll 4
    for (int64_t row = slab() * kWarps + warp_id(); row < table.rows(); row += count * kWarps)
      body(row * table.channels + c, table.is_real(row));
  }

  // Adds each of the values over the block's warps, into partials[slab, kCount, channels].
  template <int kCount>
  __device__ void leave(const double (&values)[kCount], int64_t channels, double* partials) const {
    __shared__ double smem[kWarps][kCount][kWarp];
    for (int v = 0; v < kCount; ++v) smem[warp_id()][v][lane_id()] = values[v];
    __syncthreads();
    if (warp_id() >= kCount || channel() >= channels) return;
    double sum = 0;
    for (int w = 0; w < kWarps; ++w) sum += smem[w][warp_id()][lane_id()];
    partials[(slab() * kCount + warp_id()) * channels + channel()] = sum;
  }
};

template <class T>
struct Channel {
  T mean, scale, bias;

  __device__ Channel(const Norm<T>& norm, const Statistics& s, int64_t c)
      : mean(s.mean), scale(norm.scale(s, c)), bias(norm.bias[c]) {}
};

template <class T>
__global__ __launch_bounds__(kWarps* kWarp) void sum_channels(Table<T> input, Slabs slabs,
                                                              double* partials) {
  double sum = 0, squares = 0;
  int64_t rows = 0;
  if (slabs.channel() < input.channels)
    slabs.along_rows(input, [&](int64_t at, bool is_real) {
      const double x = is_real ? input.values[at] : 0;
      sum += x, squares = std::fma(x, x, squares), rows += is_real;
    });
  slabs.leave<3>({sum, squares, double(rows)}, input.channels, partials);
}

template <class T>
__global__ __launch_bounds__(kWarps* kWarp) void apply_norm(NormRelu<T> args, Slabs slabs) {
  const int64_t c = slabs.channel(), channels = args.input.channels;
  if (c >= channels) return;
  const Statistics s = args.statistics_of(c);
  if (slabs.slab() == 0 && warp_id() == 0) {
    s.store(args.statistics, channels, c);
    if (c == 0) args.statistics[2 * channels] = args.count();
  }
  const Channel<T> own(args.norm, s, c);
  slabs.along_rows(args.input, [&](int64_t at, bool is_real) {
    args.output[at] =
        is_real ? relu(normalize(args.input.values[at], own.mean, own.scale, own.bias)) : 0;
  });
}

template <class T>
__global__ __launch_bounds__(kWarps* kWarp) void sum_gradients(NormReluBackwardSums<T> args,
                                                               Slabs slabs, double* partials) {
  const int64_t c = slabs.channel(), channels = args.input.channels;
  double centered = 0, plain = 0;
  if (c < channels) {
    const Channel<T> own(args.norm, Statistics::load(args.statistics, channels, c), c);
    slabs.along_rows(args.input, [&](int64_t at, bool is_real) {
      if (!is_real) return;
      const T x = args.input.values[at];
      const T g = through_relu(args.grad_output[at], normalize(x, own.mean, own.scale, own.bias));
      centered += g * (x - own.mean), plain += g;
    });
  }
  slabs.leave<2>({centered, plain}, channels, partials);
}

template <class T>
__global__ __launch_bounds__(kWarps* kWarp) void apply_gradient(NormReluBackward<T> args,
                                                                Slabs slabs) {
  const int64_t c = slabs.channel(), channels = args.input.channels;
  if (c >= channels) return;
  const Channel<T> own(args.norm, Statistics::load(args.statistics, channels, c), c);
  const NormGradient gradient = args.gradient_of(c);
  const T slope = gradient.slope, offset = gradient.offset;
  slabs.along_rows(args.input, [&](int64_t at, bool is_real) {
    args.grad_input[at] = is_real ? norm_relu_gradient(args.grad_output[at], args.input.values[at],
                                                       own.mean, own.scale, own.bias, slope, offset)
                                  : 0;
  });
}

}  // namespace

template <class T>
void norm_relu_sums(const Context& context, const NormReluSums<T>& args) {
  const Slabs slabs(context, args.input);
  const int64_t channels = args.input.channels;
  double* partials = context.scratch<double>(slabs.count * 3 * channels);
  launch(context, sum_channels<T>, slabs.blocks(), kWarps * kWarp, args.input, slabs, partials);
  sum_partials(context, partials, slabs.count, 3 * channels, [=] __device__(int64_t i, double sum) {
    if (i <= 2 * channels) args.sums[i] = sum;  // every channel counted the same rows
  });
}
RX_INSTANTIATE(norm_relu_sums, NormReluSums)

template <class T>
void norm_relu(const Context& context, const NormRelu<T>& args) {
  const Slabs slabs(context, args.input);
  launch(context, apply_norm<T>, slabs.blocks(), kWarps * kWarp, args, slabs);
}
RX_INSTANTIATE(norm_relu, NormRelu)

template <class T>
void norm_relu_backward_sums(const Context& context, const NormReluBackwardSums<T>& args) {
  const Slabs slabs(context, args.input);
  const int64_t size = 2 * args.input.channels;
  double* partials = context.scratch<double>(slabs.count * size);
  launch(context, sum_gradients<T>, slabs.blocks(), kWarps * kWarp, args, slabs, partials);
  sum_partials(context, partials, slabs.count, size,
               [=] __device__(int64_t i, double sum) { args.finish(i, sum); });
}
RX_INSTANTIATE(norm_relu_backward_sums, NormReluBackwardSums)

template <class T>
void norm_relu_backward(const Context& context, const NormReluBackward<T>& args) {
  const Slabs slabs(context, args.input);
  launch(context, apply_gradient<T>, slabs.blocks(), kWarps * kWarp, args, slabs);
}
RX_INSTANTIATE(norm_relu_backward, NormReluBackward)

}  // namespace rx
