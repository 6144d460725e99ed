// Farthest point sampling: a block a cloud, and one barrier a sample.
//
// A small cloud lives in registers. Distances order as integers, so a warp finds its farthest point
// in two reductions. In a large cloud each thread watches a run of the Tree's tiles, and each tile
// remembers its farthest point; a sample opens only the runs, then the tiles, that it could bring
// closer. Neighbouring runs belong to different warps, which spreads that work.
#include "cuda/tree.cuh"
#include "kernels.h"

namespace rx {
namespace {

// A distance's bits as a signed integer: they order as the distances do, with kTaken below them
// all.
template <class T>
using Signed = std::make_signed_t<Key<T>>;
constexpr int kTaken = -1;

template <class T>
struct alignas(2 * sizeof(T)) Farthest {
  Signed<T> distance;
  uint32_t index;

  static __device__ Farthest none() { return {bit_cast<Signed<T>>(T(kTaken)), kNoIndex}; }
  __device__ Farthest across_warp() const {
    const Signed<T> top = warp_max(distance);
    return {top, warp_min(distance == top ? index : kNoIndex)};
  }
  __device__ bool beats(const Farthest& o) const {
    return distance > o.distance || (distance == o.distance && index < o.index);
  }
  // Whether a sample at that distance from a box could change what is in it.
  __device__ bool is_stale(T box_distance, uint32_t taken) const {
    return box_distance < bit_cast<T>(distance) || index == taken;
  }
};

// The index of the block's farthest point. The two boards alternate, which saves a second barrier.
template <int kWarps, class T>
__device__ uint32_t block_argmax(Farthest<T> mine, int64_t round) {
  mine = mine.across_warp();
  if constexpr (kWarps > 1) {
    __shared__ Farthest<T> boards[2][kWarps];
    Farthest<T>* smem = boards[round & 1];
    if (lane_id() == 0) smem[warp_id()] = mine;
    __syncthreads();
    if constexpr (kWarps > 4) return smem[lane_id() % kWarps].across_warp().index;
    mine = smem[0];
#pragma unroll
    for (int w = 1; w < kWarps; ++w)
      if (smem[w].beats(mine)) mine = smem[w];
  }
  return mine.index;
}

// Runs a cloud's loop. update(index, sample, is_first) returns this thread's farthest point.
template <int kWarps, class T, class Update>
__device__ void sample_cloud(const FarthestPointSample<T>& args, Update update) {
  const int64_t b = blockIdx.x, count = min(args.count, args.points.length(b));
  int64_t* out = args.indices + b * args.count;
  for (int64_t s = count + threadIdx.x; s < args.count; s += kWarps * kWarp) out[s] = -1;
  const T* xyz = args.points.of(b);
  uint32_t next = args.first(b);
  for (int s = 0; s < count; ++s) {
    if (threadIdx.x == 0) out[s] = next;
    if (s + 1 < count) next = block_argmax<kWarps>(update(next, load_point(xyz, next), s == 0), s);
  }
}

template <class T, int kWarps, int kEach>
__global__ __launch_bounds__(kWarps* kWarp) void sample_in_registers(FarthestPointSample<T> args) {
  const int size = args.points.length(blockIdx.x), first = threadIdx.x * kEach;
  Vec3<T> points[kEach];
  T distances[kEach];
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    points[j] = first + j < size ? args.points.point(blockIdx.x, first + j) : Vec3<T>{};
    distances[j] = first + j < size ? infinity<T>() : kTaken;
  }
  sample_cloud<kWarps>(args, [&](uint32_t taken, Vec3<T> sample, bool) {
    T most = kTaken;
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      // fmin drops a NaN, and the test of `taken` overlaps the wait for the sample.
      distances[j] = std::fmin(taken == uint32_t(first + j) ? kTaken : distances[j],
                               squared_distance(points[j], sample));
      most = std::fmax(most, distances[j]);
    }
    int at = 0;
#pragma unroll
    for (int j = kEach - 1; j >= 0; --j) at = distances[j] == most ? j : at;
    return Farthest<T>{bit_cast<Signed<T>>(most), uint32_t(first + at)};
  });
}

constexpr int kTreeWarps = 16;

template <class T>
__global__ __launch_bounds__(kTreeWarps* kWarp) void sample_in_tree(FarthestPointSample<T> args,
                                                                    Tree<T> tree, T* all_distances,
                                                                    Farthest<T>* all_tiles) {
  const int64_t b = blockIdx.x;
  const int lane = lane_id(), used = Tree<T>::parents_of(args.points.length(b));
  const int run = ceil_div(used, kTreeWarps * kWarp);
  const Bounds<T>* bounds = tree.bounds + b * tree.stride;
  T* distances = all_distances + b * tree.tiles * kWarp;
  Farthest<T>* tiles = all_tiles + b * tree.tiles;
  const auto run_start = [&](int owner) {
    return min((owner * kTreeWarps + warp_id()) * run, used);
  };
  const auto run_end = [&](int owner) { return min(run_start(owner) + run, used); };

  Bounds<T> watched = Bounds<T>::empty();
  for (int t = run_start(lane); t < run_end(lane); ++t) watched.include(bounds[t]);
  Farthest<T> known = Farthest<T>::none();

  sample_cloud<kTreeWarps>(args, [&](uint32_t taken, Vec3<T> sample, bool is_first) {
    const auto update_tile = [&](int t) {
      const int64_t slot = int64_t{t} * kWarp + lane;
      const IndexedPoint<T> p = tree.point(b, slot);
      const T before = p.index == kNoIndex || p.index == taken ? kTaken
                       : is_first                              ? infinity<T>()
                                                               : distances[slot];
      const T now = distances[slot] = std::fmin(before, squared_distance(p.point, sample));
      return Farthest<T>{bit_cast<Signed<T>>(now), p.index}.across_warp();
    };
    const bool run_is_stale = is_first || known.is_stale(watched.distance(sample), taken);
    for (uint32_t runs = ballot(run_is_stale); runs; runs &= runs - 1) {
      const int owner = first_lane(runs), end = run_end(owner);
      Farthest<T> best = Farthest<T>::none();
      for (int first = run_start(owner); first < end; first += kWarp) {
        const int t = first + lane;
        Farthest<T> tile = t < end && !is_first ? tiles[t] : Farthest<T>::none();
        const bool is_stale =
            t < end && (is_first || tile.is_stale(bounds[t].distance(sample), taken));
        for (uint32_t stale = ballot(is_stale); stale; stale &= stale - 1) {
          const Farthest<T> now = update_tile(first + first_lane(stale));
          if (lane == first_lane(stale)) tiles[t] = tile = now;
        }
        if (tile.beats(best)) best = tile;
      }
      best = best.across_warp();
      if (lane == owner) known = best;
    }
    return known;
  });
}

}  // namespace

template <class T>
void farthest_point_sample(const Context& context, const FarthestPointSample<T>& args) {
  const int64_t size = args.points.size;
  if (args.batch * args.count == 0) return;
  const auto run = [&](auto kernel, int warps) {
    launch(context, kernel, args.batch, warps * kWarp, args);
  };
  if (size <= 256) return run(sample_in_registers<T, 1, 8>, 1);
  if (size <= 1024) return run(sample_in_registers<T, 4, 8>, 4);
  if (size <= 2048) return run(sample_in_registers<T, 8, 8>, 8);
  if (size <= 4096) return run(sample_in_registers<T, 16, 8>, 16);
  if constexpr (sizeof(T) == 4)
    if (size <= 8192) return run(sample_in_registers<T, 16, 16>, 16);
  const Tree<T> tree = Tree<T>::build(context, args.batch, args.points);
  launch(context, sample_in_tree<T>, args.batch, kTreeWarps * kWarp, args, tree,
         context.scratch<T>(args.batch * tree.tiles * kWarp),
         context.scratch<Farthest<T>>(args.batch * tree.tiles));
}
RX_INSTANTIATE(farthest_point_sample, FarthestPointSample)

}  // namespace rx
