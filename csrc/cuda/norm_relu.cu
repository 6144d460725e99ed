// Batch norm and ReLU in two passes each way: one for the channels' sums, one for the values. Only
// the input is saved; the backward pass finds the ReLU's mask again.
//
// The first launch leaves each slab's sums, and every block of the second adds up its strip's. A
// short table is one slab, and takes a single launch. Sums are about a nearby mean, so none needs
// doubles.
#include "cuda/slabs.cuh"
#include "kernels/norm_relu.h"

namespace rx {
namespace {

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

  template <int kCount>
  __device__ void add(const Held<T, kCount>& held) {
    T sum = 0, squares = 0;
#pragma unroll
    for (const T value : held.values) sum += value;
    const T rows = __popc(held.real), mean = sum / max<T>(rows, 1);
#pragma unroll
    for (int n = 0; n < kCount; ++n)
      if (held.real >> n & 1)
        squares = std::fma(held.values[n] - mean, held.values[n] - mean, squares);
    add(Spread<T>{rows, mean, squares});
  }

  template <class Layout>
  __device__ Spread<T> over(const Layout& slabs) const {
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

template <class T>
struct Channel {
  T mean, inverse_deviation, scale, bias;

  __device__ Channel(T weight, T bias, T eps, T mean, T variance)
      : mean(mean),
        inverse_deviation(1 / std::sqrt(variance + eps)),
        scale(weight * inverse_deviation),
        bias(bias) {}

  __device__ T normalized(T x) const { return normalize(x, mean, scale, bias); }
};

template <class T>
__global__ __launch_bounds__(kSlabThreads) void sum_slabs(NormRelu<T> args, WideSlabs slabs,
                                                          Spread<T>* partials) {
  if (thread_number() == 0) args.running.count_batch();
  SpreadSum<T> sum;
  slabs.along_rows(args.input, slabs.load(args.input), [&](const auto& held) { sum.add(held); });
  const Spread<T> spread = sum.over(slabs);
  if (slabs.down() == 0 && slabs.channel() < args.input.channels)
    partials[slabs.slab() * args.input.channels + slabs.channel()] = spread;
}

// `of_all_ranks`, if given, has each channel's sums of x, of x^2 and of 1.
template <class T, class Layout>
__global__ __launch_bounds__(kSlabThreads) void normalize_slabs(NormRelu<T> args, Layout slabs,
                                                                T eps, const Spread<T>* partials,
                                                                const double* of_all_ranks) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  const auto first = slabs.load(args.input);
  const T weight = args.norm.weight[c], bias = args.norm.bias[c];
  SpreadSum<T> sum;
  Spread<T> spread{};
  if (Layout::kIsWhole) {
    sum.add(first);
    spread = sum.over(slabs);
  } else if (of_all_ranks) {
    const double* sums = of_all_ranks + 3 * c;
    const Statistics s = Statistics::from_sums(sums[0], sums[1], sums[2]);
    spread = {T(sums[2]), T(s.mean), T(s.variance * sums[2])};
  } else if (args.training) {
    slabs.along_partials(partials, channels, [&](Spread<T> part) { sum.add(part); });
    spread = sum.over(slabs);
  }
  const bool is_batch = has_statistics(spread.rows);
  const T mean = is_batch ? spread.mean : args.running.mean[c];
  const T variance = is_batch ? spread.squares / spread.rows : args.running.variance[c];
  const Channel<T> own(weight, bias, eps, mean, variance);
  if (slabs.leads() && c == slabs.channel()) args.save(c, {mean, variance}, spread.rows);
  slabs.along_rows(args.input, first, [&](const auto& held) {
    held.store(args.output, [&](int n) { return relu(own.normalized(held.values[n])); });
  });
  if (Layout::kIsWhole && thread_number() == kSlabThreads - 1) args.running.count_batch();
}

// Also gives the count of rows. One warp converts the doubles for all.
template <class T>
__device__ Channel<T> channel_used(const NormReluBackward<T>& args, int c, T& rows) {
  __shared__ T means[kWarp], variances[kWarp], eps, count;
  const T weight = args.norm.weight[c], bias = args.norm.bias[c];
  if (warp_id() == 0) {
    means[lane_id()] = args.used(c).mean;
    variances[lane_id()] = args.used(c).variance;
    if (lane_id() == 0) eps = args.norm.eps;
    if (lane_id() == 0) count = args.rows();
  }
  __syncthreads();
  rows = count;
  return {weight, bias, eps, means[lane_id()], variances[lane_id()]};
}

// Adds the rows held to the two GradientSums.
template <class T, int kCount>
__device__ void add_gradients(const Held<T, kCount>& held, const T (&grads)[kCount],
                              const Channel<T>& own, T (&sums)[2]) {
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    const T grad = through_relu(grads[n], own.normalized(held.values[n]));
    sums[0] = std::fma(grad, held.values[n] - own.mean, sums[0]);
    sums[1] += grad;
  }
}

template <class T>
__global__ __launch_bounds__(kSlabThreads) void sum_slab_gradients(NormReluBackward<T> args,
                                                                   WideSlabs slabs,
                                                                   GradientSums<T>* partials) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  const auto first = slabs.load(args.input);
  T rows, sums[2] = {}, grads[WideSlabs::kCount];
  const Channel<T> own = channel_used(args, c, rows);
  slabs.along_rows(args.input, first, [&](const auto& held) {
    held.load(args.grad_output, grads);
    add_gradients(held, grads, own, sums);
  });
  slabs.sum_down(sums);
  if (slabs.down() == 0 && c == slabs.channel())
    partials[slabs.slab() * channels + c] = {sums[0], sums[1]};
}

template <class T, class Layout>
__global__ __launch_bounds__(kSlabThreads) void apply_gradient(
    NormReluBackward<T> args, Layout slabs, const GradientSums<T>* partials,
    const GradientSums<double>* of_all_ranks) {
  const int channels = args.input.channels, c = min(slabs.channel(), channels - 1);
  const auto first = slabs.load(args.input);
  T rows, sums[2] = {}, grads[Layout::kCount];
  if (Layout::kIsWhole) first.load(args.grad_output, grads);
  const Channel<T> own = channel_used(args, c, rows);
  if (Layout::kIsWhole)
    add_gradients(first, grads, own, sums);
  else
    slabs.along_partials(partials, channels, [&](GradientSums<T> part) {
      sums[0] += part.centered;
      sums[1] += part.plain;
    });
  slabs.sum_down(sums);
  if (slabs.leads() && c == slabs.channel()) args.save(c, {sums[0], sums[1]});
  GradientSums<T> all{sums[0], sums[1]};
  if (of_all_ranks) all = {T(of_all_ranks[c].centered), T(of_all_ranks[c].plain)};
  const auto norm = NormGradient<T>::from(all, args.norm.weight[c], own.inverse_deviation, rows);
  slabs.along_rows(args.input, first, [&](const auto& held) {
    if (!Layout::kIsWhole) held.load(args.grad_output, grads);
    held.store(args.grad_input, [&](int n) {
      return norm_relu_gradient(grads[n], held.values[n], own.mean, own.scale, own.bias, norm.slope,
                                norm.offset);
    });
  });
}

// Each channel's partials as Total, summed over the slabs and the ranks; or null with no ranks.
template <class Total, class Partial, class Add>
const Total* sum_over_ranks(const Context& context, const Partial* partials, int slabs,
                            int64_t channels, Add add) {
  if (!context.has_ranks()) return nullptr;
  Total* const totals = context.scratch<Total>(channels);
  for_each(context, channels, [=] __device__(int64_t c) {
    Total total{};
    for (int slab = 0; slab < slabs; ++slab) add(total, partials[slab * channels + c]);
    totals[c] = total;
  });
  context.sum_over_ranks(totals);
  return totals;
}

struct AddInDouble {
  template <class T>
  __device__ void operator()(Vec3<double>& total, Spread<T> part) const {
    const double sum = double(part.rows) * part.mean;
    total = total + Vec3<double>{sum, part.squares + sum * part.mean, part.rows};
  }
  template <class T>
  __device__ void operator()(GradientSums<double>& total, GradientSums<T> part) const {
    total = {total.centered + part.centered, total.plain + part.plain};
  }
};

}  // namespace

template <class T>
void norm_relu(const Context& context, const NormRelu<T>& args) {
  const auto finish = [&](auto slabs, const Spread<T>* partials = nullptr,
                          const double* of_all_ranks = nullptr) {
    launch(context, normalize_slabs<T, decltype(slabs)>, slabs.blocks(), kSlabThreads, args, slabs,
           T(args.norm.eps), partials, of_all_ranks);
  };
  const WideSlabs slabs(context, args.input);
  if (!args.training) return finish(slabs);
  // A cumulative average reads the count of batches, so an earlier launch must raise it.
  if (args.running.momentum >= 0 && with_one_slab(context, args.input, finish)) return;
  const int64_t channels = args.input.channels;
  Spread<T>* const partials = context.scratch<Spread<T>>(slabs.count * channels);
  launch(context, sum_slabs<T>, slabs.blocks(), kSlabThreads, args, slabs, partials);
  const auto* sums =
      sum_over_ranks<Vec3<double>>(context, partials, slabs.count, channels, AddInDouble{});
  finish(slabs, partials, reinterpret_cast<const double*>(sums));
}
RX_INSTANTIATE(norm_relu, NormRelu)

template <class T>
void norm_relu_backward(const Context& context, const NormReluBackward<T>& args) {
  const auto finish = [&](auto slabs, const GradientSums<T>* partials = nullptr,
                          const GradientSums<double>* of_all_ranks = nullptr) {
    launch(context, apply_gradient<T, decltype(slabs)>, slabs.blocks(), kSlabThreads, args, slabs,
           partials, of_all_ranks);
  };
  if (with_one_slab(context, args.input, finish)) return;
  const WideSlabs slabs(context, args.input);
  const int64_t channels = args.input.channels;
  GradientSums<T>* const partials = context.scratch<GradientSums<T>>(slabs.count * channels);
  launch(context, sum_slab_gradients<T>, slabs.blocks(), kSlabThreads, args, slabs, partials);
  finish(slabs, partials,
         sum_over_ranks<GradientSums<double>>(context, partials, slabs.count, channels,
                                              AddInDouble{}));
}
RX_INSTANTIATE(norm_relu_backward, NormReluBackward)

}  // namespace rx
