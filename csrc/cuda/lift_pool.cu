// The lift fused with bin max-pooling: a warp a query, which pools its points' own features too.
// Training first takes three launches for the batch norms' moments.
#include "cuda/bin_pool.cuh"
#include "cuda/lift_moments.cuh"
#include "cuda/lift_pool.cuh"

namespace rx {
namespace {

template <int kCount, class T>
__device__ void pool_values(const BinPool<T>& args, int64_t q) {
  const T* values = args.values + args.cloud_of(q) * args.size * args.channels;
  const int across = args.channels / kCount;
  for (int job = lane_id(); job < args.bins.count * across; job += kWarp)
    pool_channels<kCount>(args, values, q, job / across, job % across * kCount);
}

template <class Variant, class T = typename Variant::T>
__global__ __launch_bounds__(kForwardWarps<T>* kWarp, 1) void pool_lifted(LiftPool<T> args,
                                                                          const double* moments) {
  __shared__ typename LiftPooler<Variant>::Layers layers;
  layers.fold(args.lift, moments);
  const LiftPooler<Variant> pooler(args.lift, layers);
  const Bins& bins = args.rows.bins;
  const OwnQueries own(bins);
  const int width = args.rows.width;
  __syncthreads();
  own.for_each([&](int64_t q) {
    const T* features = args.rows.of(q);
    for (int s = 0, from = bins.edge(q, 0), to; s < bins.count; ++s, from = to) {
      const int64_t cell = q * bins.count + s;
      to = bins.edge(q, s + 1);
      pooler.template pool<true>(
          from, to, [&](int slot, int f) { return features[slot * width + f]; }, args.lifted(cell),
          args.argmax + cell * kLifted);
    }
  });
  if (args.values.channels == 0) return;
  if (is_wide(args.values.values, args.values.channels))
    own.for_each([&](int64_t q) { pool_values<kWideChannels<T>>(args.values, q); });
  else
    own.for_each([&](int64_t q) { pool_values<1>(args.values, q); });
}

}  // namespace

template <class T>
void lift_pool(const Context& context, const LiftPool<T>& args) {
  with_lift_variant<T>(args.rows.width, args.lift.tensor_cores, [&](auto variant) {
    using Variant = decltype(variant);
    const double* moments =
        args.training ? find_output_moments<Variant>(context, args.rows, args.lift) : nullptr;
    const int64_t blocks =
        clamp(ceil_div(args.rows.bins.queries, kForwardWarps<T>), 1, multiprocessors(context));
    launch(context, pool_lifted<Variant>, blocks, kForwardWarps<T> * kWarp, args, moments);
  });
}
RX_INSTANTIATE(lift_pool, LiftPool)

}  // namespace rx
