#pragma once

#include "kernels/group.h"
#include "kernels/lift_pool.h"

namespace rx {

// Group and then LiftPool, in evaluation, with nothing kept for a backward pass.
template <class T>
struct PoolNeighbors {
  Arguments* call;
  Binning<T> binning{call};
  int k = call->integer("k", 1, kMaxLiftSlots);
  Lift<T> lift{call, binning.width()};
  int64_t channels = call->is_given("values") ? call->size("values", 2) : 0;
  const T* values =
      call->optional<T>("values", {binning.search.items(), binning.search.points.size, channels});
  T* pooled = binning.template rows<T>("pooled", binning.bins, channels + kLifted);
};
RX_KERNEL(pool_neighbors, PoolNeighbors);

// The same as those two calls. allocate(bytes) gives the room for what passes between them.
template <class T, class Allocate>
void group_and_then_pool(const Context& context, const PoolNeighbors<T>& args, Allocate allocate) {
  const Binning<T>& binning = args.binning;
  const int64_t batch = binning.search.items(), per_cloud = binning.search.queries.size;
  const int64_t queries = batch * per_cloud, cells = queries * binning.bins;
  const int64_t sizes[] = {queries * args.k * binning.width() * int64_t{sizeof(T)},
                           queries * args.k * 8, (cells + queries) * 4, cells * kLifted,
                           cells * args.channels * 4};
  int64_t starts[6] = {};
  for (int i = 0; i < 5; ++i) starts[i + 1] = starts[i] + round_up(sizes[i], 64);
  char* const room = allocate(starts[5]);
  const Group<T> groups{binning, reinterpret_cast<T*>(room),
                        reinterpret_cast<int64_t*>(room + starts[1]),
                        reinterpret_cast<int32_t*>(room + starts[2])};
  group(context, groups);

  const Bins bins{groups.offsets, batch, per_cloud, queries, args.k, int(binning.bins)};
  const int64_t stride = args.channels + kLifted;
  BinPool<T> values = BinPool<T>::none();
  values.size = binning.search.points.size;
  values.channels = args.channels;
  values.bins = bins;
  values.indices = groups.indices;
  values.values = args.values;
  values.stride = stride;
  values.pooled = args.pooled;
  values.argmax = reinterpret_cast<int32_t*>(room + starts[4]);
  const Rows<T> rows{nullptr, bins, binning.width(), groups.features};
  lift_pool(context, LiftPool<T>{nullptr, rows, args.lift, false, stride, args.pooled,
                                 reinterpret_cast<uint8_t*>(room + starts[3]), values});
}

}  // namespace rx
