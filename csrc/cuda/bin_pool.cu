// Bin max-pooling: a thread for each (query, bin) and 16 bytes of channels, so a warp reads whole
// rows.
#include "cuda/bin_pool.cuh"
#include "cuda/launch.cuh"

namespace rx {
namespace {

template <class T, int kCount>
__global__ void pool_bins(BinPool<T> args) {
  const int64_t at = thread_number() * kCount;
  const int64_t cell = at / args.channels;
  const int64_t q = cell / args.bins.count;
  if (q >= args.bins.queries) return;
  pool_channels<kCount>(args, args.values + args.cloud_of(q) * args.size * args.channels, q,
                        cell - q * args.bins.count, at - cell * args.channels);
}

}  // namespace

template <class T>
void bin_pool(const Context& context, const BinPool<T>& args) {
  constexpr int kWide = kWideChannels<T>, kThreads = 256;
  const bool wide = is_wide(args.values, args.channels | args.stride);
  const int64_t threads = args.bins.queries * args.bins.count * args.channels / (wide ? kWide : 1);
  launch(context, wide ? pool_bins<T, kWide> : pool_bins<T, 1>, ceil_div(threads, kThreads),
         kThreads, args);
}
RX_INSTANTIATE(bin_pool, BinPool)

}  // namespace rx
