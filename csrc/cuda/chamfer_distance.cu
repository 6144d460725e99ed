// The Chamfer distance's nearest points, and their reduction.
//
// For small float clouds one distance serves both directions. A warp holds 256 of a's points in
// registers and sweeps 256 of b's; it keeps minima alone, and posts each with the chunk that it
// came from by one atomic minimum, which no order can change. The kernel that reduces the distances
// first recovers each index from that one chunk. Other clouds take a warp a query, through the Tree
// when they are large.
#include "cuda/tree.cuh"
#include "kernels.h"

namespace rx {
namespace {

using Posted = unsigned long long;  // a distance's bits above the first index of its chunk
constexpr int kHeld = 8, kChunk = 16, kSpan = kHeld * kWarp, kSweepWarps = 4, kThreads = 256;

// One direction: from each point of `own` to its nearest in `other`.
template <class T>
struct Side {
  Cloud<T> own, other;
  Matches<T> matches;
  Posted* posted;  // [batch, own.size], where the sweep ran
};

template <class T>
RX_HOST_DEVICE Side<T> side_of(const ChamferDistance<T>& args, int side, Posted* posted) {
  return side ? Side<T>{args.b, args.a, args.from_b,
                        posted ? posted + args.batch * args.a.size : nullptr}
              : Side<T>{args.a, args.b, args.from_a, posted};
}

__device__ inline Posted post_of(uint32_t key, int first) { return Posted{key} << 32 | first; }

// Points past a cloud's end repeat its last, which changes no minimum and loses every tie.
template <bool kBoth>
__global__ __launch_bounds__(kSweepWarps* kWarp) void sweep(ChamferDistance<float> args,
                                                            Posted* posted) {
  __shared__ float4 spans[kSweepWarps][kSpan];
  const int64_t a_spans = ceil_div(args.a.size, kSpan), b_spans = ceil_div(args.b.size, kSpan);
  const int64_t job = thread_number() / kWarp, b = job / (a_spans * b_spans);
  if (b >= args.batch) return;
  const int a_size = args.a.length(b), b_size = args.b.length(b), lane = lane_id();
  const int a_first = job / b_spans % a_spans * kSpan, b_first = job % b_spans * kSpan;
  if (a_first >= a_size || b_first >= b_size) return;

  float4* span = spans[warp_id()];
  Vec3<float> held[kHeld];
  float best[kHeld];
  int where[kHeld];
#pragma unroll
  for (int r = 0; r < kHeld; ++r) {
    const Vec3<float> p = args.b.point(b, min(b_first + r * kWarp + lane, b_size - 1));
    span[r * kWarp + lane] = {p.x, p.y, p.z, 0};
    held[r] = args.a.point(b, min(a_first + lane * kHeld + r, a_size - 1));
    best[r] = infinity<float>(), where[r] = 0;
  }
  warp_sync();
  Posted* to_b = side_of(args, 1, posted).posted + b * args.b.size + b_first;
  for (int chunk = 0; chunk < min(kSpan, b_size - b_first); chunk += kChunk) {
    float least[kHeld];
    uint32_t column_key = 0, column_lanes = 0;  // lane j keeps those of the chunk's point j
#pragma unroll
    for (int j = 0; j < kChunk; ++j) {
      const float4 p = span[chunk + j];
      float column = 0;
#pragma unroll
      for (int r = 0; r < kHeld; ++r) {
        const float d = squared_distance(held[r], Vec3<float>{p.x, p.y, p.z});
        least[r] = j ? fminf(least[r], d) : d;
        column = r ? fminf(column, d) : d;
      }
      if constexpr (kBoth) {
        const uint32_t key = warp_min(bit_cast<uint32_t>(column));
        const uint32_t lanes = ballot(bit_cast<uint32_t>(column) == key);
        if (lane == j) column_key = key, column_lanes = lanes;
      }
    }
    if (kBoth && lane < kChunk && b_first + chunk + lane < b_size)
      atomicMin(to_b + chunk + lane,
                post_of(column_key, a_first + first_lane(column_lanes) * kHeld));
#pragma unroll
    for (int r = 0; r < kHeld; ++r)
      if (least[r] < best[r]) best[r] = least[r], where[r] = chunk;
  }
#pragma unroll
  for (int r = 0; r < kHeld; ++r)
    if (const int i = a_first + lane * kHeld + r; i < a_size)
      atomicMin(posted + b * args.a.size + i,
                post_of(bit_cast<uint32_t>(best[r]), b_first + where[r]));
}

// `order` is own's tree, if it has one: neighbouring warps then share the other's tiles.
template <class T, bool kIndexed>
__global__ __launch_bounds__(kThreads) void match_by_warps(int64_t batch, Side<T> side,
                                                           Tree<T> order, Tree<T> tree,
                                                           const int* finite) {
  __shared__ typename Tree<T>::Path paths[kIndexed ? kThreads / kWarp : 1];
  const int64_t row = thread_number() / kWarp, b = row / side.own.size;
  int64_t i = row - b * side.own.size;
  if (b >= batch || !finite[b] || i >= side.own.length(b)) return;
  if (order.points) i = order.point(b, i).index;
  const Vec3<T> query = side.own.point(b, i);
  Entry<T> best = Entry<T>::last();
  if constexpr (kIndexed) {
    tree.search(b, query, best, paths[warp_id()],
                [&](Entry<T> entry) { best = warp_argmin(min(best, entry)); });
  } else {
    scan_cloud(side.other, b, query, [&](Entry<T> entry) { best = min(best, entry); });
    best = warp_argmin(best);
  }
  if (lane_id() > 0) return;
  side.matches.distances[b * side.own.size + i] = bit_cast<T>(best.key);
  side.matches.indices[b * side.own.size + i] = best.index;
}

__device__ inline ChamferTotal warp_total(ChamferTotal total) {
  for (int step = kWarp / 2; step; step /= 2)
    total.merge({from_partner(total.sum, step), from_partner(total.largest, step),
                 from_partner(total.worst, step)});
  return total;
}

// Writes point i's final distance and index, and returns the distance.
template <class T>
__device__ T finish_point(const ChamferDistance<T>& args, const Side<T>& side, int chunk,
                          bool finite, int64_t b, int64_t i) {
  const int64_t at = b * side.own.size + i, others = side.other.length(b);
  T distance = 0;
  if (i >= side.own.length(b)) {
    side.matches.indices[at] = -1;
  } else if (!finite || others == 0) {
    distance = not_a_number<T>(), side.matches.indices[at] = others ? 0 : -1;
  } else if (side.posted) {
    const Vec3<T> query = side.own.point(b, i);
    const int64_t first = uint32_t(side.posted[at]);
    distance = bit_cast<float>(uint32_t(side.posted[at] >> 32));
    int found = 0;
#pragma unroll 8
    for (int j = chunk - 1; j >= 0; --j)
      if (squared_distance(side.other.point(b, min(first + j, others - 1)), query) == distance)
        found = j;
    side.matches.indices[at] = first + found;
  } else {
    distance = side.matches.distances[at];
  }
  return side.matches.distances[at] = args.squared ? distance : std::sqrt(distance);
}

// A block finishes kThreads points of one side of one pair, and leaves their total.
template <class T>
__global__ __launch_bounds__(kThreads) void finish_points(ChamferDistance<T> args, Posted* posted,
                                                          const int* finite, int blocks,
                                                          ChamferTotal* partials) {
  __shared__ ChamferTotal smem[kThreads / kWarp];
  const int64_t job = blockIdx.x / blocks, b = job / args.directions;
  const int64_t i = int64_t{blockIdx.x % blocks} * kThreads + threadIdx.x;
  const int direction = job % args.directions;
  const Side<T> side = side_of(args, direction, posted);
  ChamferTotal total = ChamferTotal::none();
  if (i < side.own.size) {
    const T distance = finish_point(args, side, direction ? kHeld : kChunk, finite[b], b, i);
    if (i < side.own.length(b)) total.add(distance, i);
  }
  total = warp_total(total);
  if (lane_id() == 0) smem[warp_id()] = total;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int w = 1; w < kThreads / kWarp; ++w) total.merge(smem[w]);
  partials[blockIdx.x] = total;
}

}  // namespace

template <class T>
void chamfer_distance(const Context& context, const ChamferDistance<T>& args) {
  const int64_t batch = args.batch, a_size = args.a.size, b_size = args.b.size,
                both = a_size + b_size;
  // The sweep takes 9 instructions for 32 pairs, and a warp about 500 to search the Tree for a
  // point.
  const double pairs = double(a_size) * b_size;
  const bool indexed =
      pairs > 2000.0 * both && (batch * pairs > 6e8 || pairs > 1.5e8 || sizeof(T) == 8);
  const bool sweeps = !indexed && sizeof(T) == 4;

  // All ones: nothing is posted yet, and every pair is finite.
  const int64_t slots = sweeps ? batch * both : 0;
  Posted* const room = context.scratch<Posted>(slots + batch);
  fill_bytes(context, room, 0xff, (slots + batch) * sizeof(Posted));
  Posted* const posted = sweeps ? room : nullptr;
  int* const finite = reinterpret_cast<int*>(room + slots);
  for_each(context, batch * both, [=] __device__(int64_t at) {
    const int64_t b = at / both, i = at - b * both, own = i < a_size ? i : i - a_size;
    const Cloud<T> cloud = i < a_size ? args.a : args.b;
    if (own < cloud.length(b) && !is_finite(cloud.point(b, own))) finite[b] = 0;
  });

  if constexpr (sizeof(T) == 4) {
    const int64_t warps = sweeps ? batch * ceil_div(a_size, kSpan) * ceil_div(b_size, kSpan) : 0;
    launch(context, args.directions == 2 ? sweep<true> : sweep<false>, ceil_div(warps, kSweepWarps),
           kSweepWarps * kWarp, args, posted);
  }
  if (!sweeps) {
    Tree<T> trees[2] = {};
    if (indexed) trees[1] = Tree<T>::build(context, batch, args.b);
    if (indexed && args.directions == 2) trees[0] = Tree<T>::build(context, batch, args.a);
    for (int direction = 0; direction < args.directions; ++direction) {
      const Side<T> side = side_of(args, direction, posted);
      launch(context, indexed ? match_by_warps<T, true> : match_by_warps<T, false>,
             ceil_div(batch * side.own.size * kWarp, kThreads), kThreads, batch, side,
             trees[direction], trees[1 - direction], finite);
    }
  }

  const int64_t totals = batch * args.directions;
  const int blocks = ceil_div(args.directions == 2 ? max(a_size, b_size) : a_size, kThreads);
  ChamferTotal* const partials = context.scratch<ChamferTotal>(totals * blocks);
  launch(context, finish_points<T>, totals * blocks, kThreads, args, posted, finite, blocks,
         partials);
  for_each(context, totals * kWarp, [=] __device__(int64_t at) {
    const int64_t job = at / kWarp;
    ChamferTotal total = ChamferTotal::none();
    for (int i = lane_id(); i < blocks; i += kWarp) total.merge(partials[job * blocks + i]);
    total = warp_total(total);
    if (lane_id() > 0) return;
    const int64_t count = (job % args.directions ? args.b : args.a).length(job / args.directions);
    args.totals[job] = total.result(args.reduction, count), args.worst[job] = total.worst;
  });
}
RX_INSTANTIATE(chamfer_distance, ChamferDistance)

}  // namespace rx
