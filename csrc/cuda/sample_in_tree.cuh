// Sampling a large cloud, whose points stay in the Tree.
//
// Each tile remembers its farthest point, and each thread watches a run of tiles. A round's samples
// open only the runs, then the tiles, that they could bring closer. Those runs go through a queue,
// which spreads them evenly over the warps. Each warp shortlists its two farthest runs' points.
#pragma once

#include "cuda/sampling.cuh"

namespace rx {

// What sampling adds to a Tree.
template <class T>
struct SampledTree {
  Tree<T> tree;
  T* distances;           // one for each of its slots
  Farthest<T>* farthest;  // and for each of its tiles
};

// A thread a slot of the tree: the distances to the first sample.
template <class T>
__global__ void start_tiles(FarthestPointSample<T> args, SampledTree<T> all) {
  const int64_t job = thread_number() / kWarp,
                b = args.points.cloud_of_tile(job, args.batch, kWarp);
  if (b >= args.batch) return;
  const int64_t tile = job - args.points.first_tile(b, kWarp);
  if (tile * kWarp >= args.points.length(b)) return;
  const int64_t slot = all.tree.first_slot(b) + tile * kWarp + lane_id();
  const Sampling<T> cloud(args, b);
  const IndexedPoint<T> own = all.tree.points[slot];
  T distance = kTaken;
  if (own.index != kNoIndex && own.index != uint32_t(cloud.first))
    distance = std::fmin(infinity<T>(), squared_distance(own.point, cloud.point(cloud.first)));
  all.distances[slot] = distance;
  const Farthest<T> farthest = Farthest<T>::of(distance, own.index).across_warp();
  if (lane_id() == 0) all.farthest[slot / kWarp] = farthest;
}

constexpr int kTilesAtOnce = 4;

// One cloud's tiles. A set of samples is a mask of their places on the shortlist.
template <class T>
struct Tiles {
  const IndexedPoint<T>* __restrict__ points;
  const Bounds<T>* __restrict__ bounds;
  T* distances;
  Farthest<T>* farthest;

  __device__ Tiles(const SampledTree<T>& all, int64_t b)
      : points(all.tree.of(b).points),
        bounds(all.tree.of(b).bounds),
        distances(all.distances + all.tree.first_slot(b)),
        farthest(all.farthest + all.tree.first_slot(b) / kWarp) {}

  // Updates tile first + lane for each lane in `stale`, several at a time so that loads overlap.
  // Such a lane's `mine` is updated too.
  __device__ void update_tiles(int first, uint32_t stale, const IndexedPoint<T>* shortlist,
                               uint32_t samples, Farthest<T>& mine) const {
    while (stale) {
      int owners[kTilesAtOnce];
      IndexedPoint<T> own[kTilesAtOnce];
      T nearest[kTilesAtOnce];
#pragma unroll
      for (int i = 0; i < kTilesAtOnce; ++i) {
        owners[i] = stale || i == 0 ? first_lane(stale) : owners[0];  // a repeat does no harm
        stale &= stale - 1;
        own[i] = points[(first + owners[i]) * kWarp + lane_id()];
        nearest[i] = distances[(first + owners[i]) * kWarp + lane_id()];
      }
      for (uint32_t left = samples; left; left ^= 1u << highest_bit(left)) {
        const IndexedPoint<T> sample = shortlist[highest_bit(left)];
#pragma unroll
        for (int i = 0; i < kTilesAtOnce; ++i)
          nearest[i] = std::fmin(own[i].index == sample.index ? kTaken : nearest[i],
                                 squared_distance(own[i].point, sample.point));
      }
#pragma unroll
      for (int i = 0; i < kTilesAtOnce; ++i) {
        distances[(first + owners[i]) * kWarp + lane_id()] = nearest[i];
        const Farthest<T> now = Farthest<T>::of(nearest[i], own[i].index).across_warp();
        if (lane_id() == owners[i]) mine = now;
      }
    }
  }

  // The whole warp updates the tiles from `start` to `end`, and returns their farthest point.
  __device__ Farthest<T> update_run(int start, int end, const IndexedPoint<T>* shortlist,
                                    uint32_t samples) const {
    Farthest<T> best = Farthest<T>::none();
    for (int first = start; first < end; first += kWarp) {
      const int tile = min(first + lane_id(), end - 1);
      const bool is_real = first + lane_id() < end;
      const Box<T> box = bounds[tile].box;
      Farthest<T> mine = is_real ? farthest[tile] : Farthest<T>::none();
      bool is_stale = false;
      for (uint32_t left = samples; left; left ^= 1u << highest_bit(left))
        is_stale |= mine.is_changed_by(shortlist[highest_bit(left)], box);
      update_tiles(first, ballot(is_stale), shortlist, samples, mine);
      if (is_stale) farthest[tile] = mine;
      best.include(mine);
    }
    return best.across_warp();
  }
};

// The lane with the farthest point, given that distance. Ties are rare, and cost a reduction.
template <class T>
__device__ int farthest_lane(Signed<T> top, T distance, uint32_t index) {
  const bool is_top = bit_cast<Signed<T>>(distance) == top;
  uint32_t lanes = ballot(is_top);
  if (lanes & (lanes - 1)) lanes = ballot(index == warp_min(is_top ? index : kNoIndex));
  return highest_bit(lanes);
}

constexpr int kTreeWarps = kWarp / 2, kTreeThreads = kTreeWarps * kWarp;

template <class T>
struct Shortlist {
  IndexedPoint<T> points[kWarp];
  Signed<T> distances[kWarp], bounds[kTreeWarps];

  // Fills this warp's two places, from the farthest point of each lane's run.
  __device__ void nominate(const Sampling<T>& cloud, const Farthest<T>& known) {
    const Farthest<T> first = known.across_warp();
    const bool is_first = known.index == first.index;
    const Farthest<T> second = (is_first ? Farthest<T>::none() : known).across_warp();
    const Signed<T> bound = max(second.runner_up, warp_max(known.runner_up));
    if (lane_id() >= 2) return;
    const uint32_t index = lane_id() ? second.index : first.index;
    points[2 * warp_id() + lane_id()] = {cloud.point(index == kNoIndex ? 0 : index), index};
    distances[2 * warp_id() + lane_id()] = lane_id() ? second.distance : first.distance;
    if (lane_id() == 0) bounds[warp_id()] = bound;
  }

  // Calls visit(place) for each sample that the list gives. The first needs no bound, since every
  // warp's farthest point is listed. Ties with the bound wait for the next round.
  template <class Visit>
  __device__ void sample(Visit visit) const {
    const IndexedPoint<T> own = points[lane_id()];
    T distance = bit_cast<T>(distances[lane_id()]);
    const Signed<T> bound = max<Signed<T>>(warp_max(bounds[lane_id() % kTreeWarps]), 0);
    Signed<T> top = warp_max(bit_cast<Signed<T>>(distance));
    do {
      const int place = farthest_lane(top, distance, own.index);
      distance = std::fmin(lane_id() == place ? kTaken : distance,
                           squared_distance(own.point, points[place].point));
      top = warp_max(bit_cast<Signed<T>>(distance));
      visit(place);
    } while (top > bound);
  }
};

struct alignas(8) StaleRun {
  int number;
  uint32_t samples;
};

template <class T>
__global__ __launch_bounds__(kTreeThreads, 1) void sample_in_tree(FarthestPointSample<T> args,
                                                                  SampledTree<T> all) {
  const Sampling<T> cloud = begin_sampling(args);
  const Tiles<T> tiles(all, blockIdx.x);
  const int used = ceil_div(cloud.size, kWarp);
  const int run_length = max<int>(kTilesAtOnce, ceil_div(used, kTreeThreads));
  const auto run_start = [&](int number) { return min(number * run_length, used); };

  // Neighbouring runs belong to different warps, so that even a short cloud fills the shortlist.
  const int own_run = lane_id() * kTreeWarps + warp_id();
  Bounds<T> watched = Bounds<T>::empty();
  Farthest<T> known = Farthest<T>::none();
  for (int tile = run_start(own_run); tile < run_start(own_run + 1); ++tile) {
    watched.include(tiles.bounds[tile]);
    known.include(tiles.farthest[tile]);
  }

  __shared__ Shortlist<T> shortlist;
  __shared__ StaleRun queue[kTreeThreads];
  __shared__ Farthest<T> updated[kTreeThreads];
  __shared__ int queued;
  for (int taken = 1; taken < cloud.count;) {
    shortlist.nominate(cloud, known);
    if (threadIdx.x == 0) queued = 0;
    __syncthreads();

    uint32_t samples = 0;  // those that could change this thread's run
    int slot = 0, ticket = 0;
    shortlist.sample([&](int place) {
      if (lane_id() == place) slot = taken;
      ++taken;
      if (known.is_changed_by(shortlist.points[place], watched.box)) samples |= 1u << place;
    });
    if (samples) {
      ticket = atomicAdd(&queued, 1);
      queue[ticket] = {own_run, samples};
    }
    if (slot && warp_id() == 0) cloud.record(slot, shortlist.points[lane_id()].index);
    __syncthreads();

    for (int i = uniform(warp_id()), count = uniform(queued); i < count; i += kTreeWarps) {
      const StaleRun run{uniform(queue[i].number), uniform(queue[i].samples)};
      const Farthest<T> now = tiles.update_run(run_start(run.number), run_start(run.number + 1),
                                               shortlist.points, run.samples);
      if (lane_id() == 0) updated[i] = now;
    }
    __syncthreads();
    if (samples) known = updated[ticket];
  }
}

}  // namespace rx
