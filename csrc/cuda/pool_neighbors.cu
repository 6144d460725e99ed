// A layer's neighbours and their pooling in one call. For small float clouds with the paper's
// features that is one kernel, and a query's neighbours never leave its warp's list.
#include "kernels/pool_neighbors.h"

#include "cuda/bin_pool.cuh"
#include "cuda/binning.cuh"
#include "cuda/lift_pool.cuh"

namespace rx {
namespace {

constexpr int kPoolingWarps = 8;
// A list's words hold each slot's index, and then each slot's features.
constexpr int kMostPooledSlots = sizeof(SharedList<float>) / sizeof(float) / (1 + kPaperFeatures);

template <class Variant>
struct PoolingWriter {
  static constexpr Wanted kWanted = Wanted::kNearestByIndex;

  const PoolNeighbors<float>& args;
  LiftPooler<Variant> pooler;

  template <class PointOf>
  __device__ void operator()(const Query<float>& query, const Candidates<float>& found,
                             PointOf point_of) const {
    const int bins = args.binning.bins;
    int edge = 0;  // lane s has the first slot of bin s
    const BinnedNeighbors neighbors(
        query.point, found, point_of, args.binning.inward(query.b, query.point), bins,
        [&](int s, int end) { edge = lane_id() == s + 1 ? end : edge; });
    auto* features =
        reinterpret_cast<Packed<float, kPaperFeatures>*>(found.keys + kMostPooledSlots);
#pragma unroll 1
    for (int slot = lane_id(); slot < found.size; slot += kWarp) {
      Packed<float, kPaperFeatures> own;
      neighbors.features_at(slot, nullptr, nullptr, own.at);
      features[slot] = own;
    }
    warp_sync();

    const uint32_t stride = args.channels + kLifted;
    float* pooled = args.pooled + query.row * bins * stride;
#pragma unroll 1
    for (int s = 0; s < bins; ++s)
      pooler.template pool<false>(
          from_lane(edge, s), from_lane(edge, s + 1),
          [&](int slot, int f) { return features[slot].at[f]; },
          pooled + s * stride + args.channels, nullptr);

    constexpr int kCount = kWideChannels<float>;
    const float* values = args.values + args.binning.search.points.first(query.b) * args.channels;
    const int across = args.channels / kCount;
#pragma unroll 1
    for (int first = 0; first < bins * across; first += kWarp) {
      const int job = first + lane_id(), s = min(job / across, bins - 1);
      const int channel = job % across * kCount, from = from_lane(edge, s),
                to = from_lane(edge, s + 1);
      if (job >= bins * across) continue;
      *reinterpret_cast<Packed<float, kCount>*>(pooled + s * stride + channel) =
          pool_slots<kCount>(values + channel, args.channels, from, to, [&](int slot) {
            return int(neighbors.index_at(slot));
          }).values;
    }
  }
};

template <bool kTensorCores>
__global__ __launch_bounds__(kPoolingWarps* kWarp,
                             2) void search_and_pool(SearchJob<float> job,
                                                     PoolNeighbors<float> args) {
  using Variant = LiftVariant<float, kPaperFeatures, kTensorCores>;
  __shared__ typename LiftPooler<Variant>::Layers layers;
  layers.fold(args.lift, nullptr);
  search_staged_rows<kPoolingWarps>(job, PoolingWriter<Variant>{args, {args.lift, layers}});
}

bool fits_one_kernel(const PoolNeighbors<float>& args) {
  const Search<float>& search = args.binning.search;
  return !args.binning.frame && args.k <= kMostPooledSlots && args.binning.bins < kWarp &&
         is_wide(args.values, args.channels) && !can_use_tree(search.batch, search.points);
}

void launch_one_kernel(const Context& context, const PoolNeighbors<float>& args) {
  SearchJob<float> job = job_of(args.binning.search);
  const int64_t rows = job.queries.rows(job.batch);
  if (rows == 0) return;
  job.rows_a_block = staged_rows_a_block(context, rows, kPoolingWarps);
  launch(context, args.lift.tensor_cores ? search_and_pool<true> : search_and_pool<false>,
         ceil_div(rows, job.rows_a_block), kPoolingWarps * kWarp, job, args);
}

}  // namespace

template <class T>
void pool_neighbors(const Context& context, const PoolNeighbors<T>& args) {
  if constexpr (sizeof(T) == 4)
    if (fits_one_kernel(args)) return launch_one_kernel(context, args);
  group_and_then_pool(context, args, [&](int64_t bytes) { return context.scratch<char>(bytes); });
}
RX_INSTANTIATE(pool_neighbors, PoolNeighbors)

}  // namespace rx
