// The Chamfer distance's nearest points, and their reduction.
//
// Small float clouds are swept, large ones are searched in packets through a Tree of each, and
// small double ones take a warp a query.
#include "cuda/chamfer_packet.cuh"
#include "cuda/chamfer_sweep.cuh"
#include "cuda/sort.cuh"
#include "kernels/chamfer_distance.h"

namespace rx {
namespace {

constexpr int kMatchWarps = 4, kFinishThreads = 256;

// One direction: from each point of `own` to its nearest in `other`.
template <class T>
struct Side {
  Cloud<T> own, other;
  Matches<T> matches;

  __device__ void write(int64_t b, uint32_t i, Entry<T> nearest) const {
    matches.distances[own.first(b) + i] = bit_cast<T>(nearest.key);
    matches.indices[own.first(b) + i] = nearest.index;
  }
};

template <class T>
RX_HOST_DEVICE Side<T> side_of(const ChamferDistance<T>& args, bool is_second) {
  return is_second ? Side<T>{args.b, args.a, args.from_b} : Side<T>{args.a, args.b, args.from_a};
}

// Tiles of both directions' points, numbered through a's and then b's.
struct SideTiles {
  int size[2];
  int64_t count[2];

  template <class T>
  SideTiles(const ChamferDistance<T>& args, int a_size, int b_size)
      : size{a_size, b_size},
        count{args.a.tiles(args.batch, a_size),
              args.directions == 2 ? args.b.tiles(args.batch, b_size) : 0} {}
  RX_HOST_DEVICE int64_t total() const { return count[0] + count[1]; }

  struct Place {
    bool is_second;
    int size;
    int64_t b, first;  // the tile's cloud, and its first point there
  };
  template <class T>
  __device__ Place place_of(const ChamferDistance<T>& args, int64_t tile) const {
    const bool is_second = tile >= count[0];
    const Cloud<T> own = side_of(args, is_second).own;
    const int each = is_second ? size[1] : size[0];
    tile -= is_second * count[0];
    const int64_t b = own.cloud_of_tile(tile, args.batch, each);
    return {is_second, each, b, (tile - own.first_tile(b, each)) * each};
  }
};

// A warp a packet: a run of one tree's points, searched for in the other.
template <class T>
__global__ __launch_bounds__(kMatchWarps* kWarp,
                             32 / sizeof(T)) void match_in_trees(ChamferDistance<T> args,
                                                                 SideTiles packets, Tree<T> a,
                                                                 Tree<T> b, const int* finite) {
  __shared__ typename CloudTree<T>::Path paths[kMatchWarps];
  const int warp = uniform(warp_id());
  const int64_t packet = int64_t{blockIdx.x} * kMatchWarps + warp;
  if (packet >= packets.total()) return;
  const auto at = packets.place_of(args, packet);
  const Side<T> side = side_of(args, at.is_second);
  const int count = min<int64_t>(side.own.length(at.b) - at.first, at.size);
  if (count <= 0 || !finite[at.b] || side.other.length(at.b) == 0) return;
  const CloudTree<T> own = at.is_second ? b.of(at.b) : a.of(at.b);
  const CloudTree<T> other = at.is_second ? a.of(at.b) : b.of(at.b);
  const IndexedPoint<T> query = own.points[at.first + min(lane_id(), count - 1)];
  const Entry<T> best = match_packet(other, query.point, lane_id() < count, paths[warp]);
  if (lane_id() < count) side.write(at.b, query.index, best);
}

template <class T>
__global__ void match_by_scanning(ChamferDistance<T> args, SideTiles points) {
  if (thread_number() / kWarp >= points.total()) return;
  const auto at = points.place_of(args, thread_number() / kWarp);
  const Side<T> side = side_of(args, at.is_second);
  if (at.first >= side.own.length(at.b)) return;
  Entry<T> best = Entry<T>::last();
  scan_points(side.other.of(at.b), 0, side.other.length(at.b), side.own.point(at.b, at.first),
              ByDistance<T>{}, [&](Entry<T> entry) { best = min(best, entry); });
  best = warp_argmin(best);
  if (lane_id() == 0) side.write(at.b, at.first, best);
}

// Only the maximum needs the largest, and where it is.
template <class T>
__device__ ChamferTotal warp_total(double sum, T largest, int64_t worst) {
  // The bits of a distance order as it does. 0 is left for a lane with no point.
  const Key<T> key = worst < 0 ? 0 : bit_cast<Key<T>>(largest) + 1;
  const Entry<T> top = warp_argmin(Entry<T>{uint32_t(worst), ~key});
  if (top.index == kNoIndex) return {warp_sum(sum), -1, -1};
  return {warp_sum(sum), bit_cast<T>(~top.key - 1), top.index};
}

template <class T>
__device__ ChamferTotal block_total(ChamferTotal total) {
  __shared__ ChamferTotal smem[kFinishThreads / kWarp];
  total = warp_total<T>(total.sum, total.largest, total.worst);
  if (lane_id() == 0) smem[warp_id()] = total;
  __syncthreads();
  if (warp_id() > 0) return total;
  total = lane_id() < kFinishThreads / kWarp ? smem[lane_id()] : ChamferTotal::none();
  return warp_total<T>(total.sum, total.largest, total.worst);
}

// A block writes the final distances and indices of a tile of points, and leaves their total.
// `posted` has a's points and then b's, where the sweep ran.
template <class T>
__global__ __launch_bounds__(kFinishThreads) void finish_points(ChamferDistance<T> args,
                                                                SideTiles tiles,
                                                                const Posted* posted,
                                                                const int* finite,
                                                                ChamferTotal* partials) {
  const auto at = tiles.place_of(args, blockIdx.x);
  const Side<T> side = side_of(args, at.is_second);
  const int64_t b = at.b, i = at.first + threadIdx.x, row = side.own.first(b) + i;
  const int64_t others = side.other.length(b);
  ChamferTotal total = ChamferTotal::none();
  T distance = 0;
  int64_t index = -1;
  if (i < side.own.length(b)) {
    if (others == 0 || !finite[b]) {
      distance = not_a_number<T>();
      index = others ? 0 : -1;
    } else if (!posted) {
      distance = side.matches.distances[row];
      index = side.matches.indices[row];
    } else if constexpr (sizeof(T) == 4) {
      const Entry<T> nearest = recover_nearest(posted[at.is_second * args.a.rows(args.batch) + row],
                                               side.own.point(b, i), side.other.of(b), others);
      distance = bit_cast<T>(nearest.key);
      index = nearest.index;
    }
    if (!args.squared) distance = std::sqrt(distance);
    total = {distance, distance, distance == distance ? i : -1};
  }
  if (i < side.own.span(b)) {
    side.matches.distances[row] = distance;
    side.matches.indices[row] = index < 0 ? -1 : index + side.other.base(b);
  }
  total = block_total<T>(total);
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

// A block for each direction of each pair.
template <class T>
__global__ __launch_bounds__(kFinishThreads) void finish_totals(ChamferDistance<T> args,
                                                                SideTiles tiles,
                                                                const ChamferTotal* partials) {
  const uint32_t directions = args.directions, b = blockIdx.x / directions;
  const bool is_second = blockIdx.x % directions;
  const Cloud<T> own = side_of(args, is_second).own;
  const int64_t count = own.length(b);
  partials += is_second * tiles.count[0] + own.first_tile(b, kFinishThreads);
  ChamferTotal total = ChamferTotal::none();
  for (int64_t i = threadIdx.x; i * kFinishThreads < count; i += kFinishThreads)
    total.merge(partials[i]);
  total = block_total<T>(total);
  if (threadIdx.x > 0) return;
  require_sound(args.a, b, args.batch);
  require_sound(args.b, b, args.batch);
  args.totals[blockIdx.x] = total.result(args.reduction, count);
  args.worst[blockIdx.x] = total.worst;
}

template <class T>
void mark_finite_pairs(const Context& context, const ChamferDistance<T>& args, int* finite) {
  const int64_t a_rows = args.a.rows(args.batch);
  for_each(context, a_rows + args.b.rows(args.batch), [=] __device__(int64_t at) {
    const Cloud<T> cloud = side_of(args, at >= a_rows).own;
    const int64_t row = at >= a_rows ? at - a_rows : at;
    if (is_finite(load_point(cloud.xyz, row))) return;
    const int64_t b = cloud.cloud_of(row, args.batch);
    if (row - cloud.first(b) < cloud.length(b)) finite[b] = 0;
  });
}

template <class T>
void match_large_clouds(const Context& context, const ChamferDistance<T>& args, const int* finite) {
  const Tree<T> a = Tree<T>::in_scratch(context, args.batch, args.a);
  const Tree<T> b = Tree<T>::in_scratch(context, args.batch, args.b);
  Tree<T>::fill(context, a, &b);
  // A packet is no wider than a few of the other's tiles, and there are enough to fill the card.
  const auto packet_size = [&](const Cloud<T>& own, const Cloud<T>& other) {
    const int64_t filling = own.rows(args.batch) / (16 * multiprocessors(context));
    return 1 << bits_for(clamp(min(4 * kWarp * own.size / other.size, filling), 1, kWarp));
  };
  const SideTiles packets(args, packet_size(args.a, args.b), packet_size(args.b, args.a));
  launch(context, match_in_trees<T>, ceil_div(packets.total(), kMatchWarps), kMatchWarps * kWarp,
         args, packets, a, b, finite);
}

}  // namespace

template <class T>
void chamfer_distance(const Context& context, const ChamferDistance<T>& args) {
  const int64_t batch = args.batch;
  if (batch == 0) return;
  const int64_t a_rows = args.a.rows(batch), b_rows = args.b.rows(batch);
  // The times are in microseconds, from the estimates for an H100.
  const double scan = double(a_rows) * b_rows / batch * (sizeof(T) == 4 ? 3.5e-7 : 4e-6);
  const double search = 3.5e-4 * sizeof(T) / 4 * (a_rows + b_rows);
  const bool has_trees = (scan - search) * slowness_of(context) > kTreeMicroseconds + 20;
  const bool sweeps = !has_trees && sizeof(T) == 4;

  // All ones: nothing is posted yet, and every pair is finite.
  const int64_t slots = sweeps ? a_rows + b_rows : 0;
  Posted* const room = context.scratch<Posted>(slots + batch);
  fill_bytes(context, room, 0xff, (slots + batch) * sizeof(Posted));
  int* const finite = reinterpret_cast<int*>(room + slots);
  if (!sweeps) mark_finite_pairs(context, args, finite);
  if (has_trees) {
    match_large_clouds(context, args, finite);
  } else if constexpr (sizeof(T) == 4) {
    // As many warps as the card holds at once, or where that would leave it uneven, many more.
    const int64_t spans = args.a.tiles(batch, kSweptSpan), held = 16 * multiprocessors(context);
    const int64_t wanted =
        8 * spans <= held ? held / max<int64_t>(spans, 1) : ceil_div(4 * held, spans);
    const int64_t splits = clamp(wanted, 1, max<int64_t>(b_rows / batch / kWarp, 1));
    const int64_t warps = spans * splits;
    launch(context, args.directions == 2 ? sweep<true> : sweep<false>, ceil_div(warps, kSweepWarps),
           kSweepWarps * kWarp, batch, args.a, args.b, uint32_t(splits), room, room + a_rows,
           finite);
  } else {
    const SideTiles points(args, 1, 1);
    launch(context, match_by_scanning<T>, ceil_div(points.total(), kMatchWarps),
           kMatchWarps * kWarp, args, points);
  }

  const SideTiles tiles(args, kFinishThreads, kFinishThreads);
  ChamferTotal* const partials = context.scratch<ChamferTotal>(tiles.total());
  launch(context, finish_points<T>, tiles.total(), kFinishThreads, args, tiles,
         sweeps ? room : nullptr, finite, partials);
  launch(context, finish_totals<T>, batch * args.directions, kFinishThreads, args, tiles, partials);
}
RX_INSTANTIATE(chamfer_distance, ChamferDistance)

}  // namespace rx
