// The spatial index that neighbour search, Chamfer and sampling share.
//
// Points are sorted along a Hilbert curve and cut into tiles of 32, one point a lane. 32 tiles make
// a node, and so on up, each with a tight box, so a warp tests a node's children in one step. Boxes
// also carry their lowest index, which lets a search skip the ties that could not win.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"

namespace rx {

constexpr uint32_t kNoIndex = 0xffffffffu;

// A point's place in a query's order: by distance_key, then by index.
template <class T>
struct alignas(2 * sizeof(T)) Entry {
  uint32_t index;
  Key<T> key;

  static __device__ Entry last() { return {kNoIndex, ~Key<T>{0}}; }
  __device__ bool operator<(const Entry& o) const {
    if constexpr (sizeof(T) == 4)
      return (uint64_t{key} << 32 | index) < (uint64_t{o.key} << 32 | o.index);
    else
      return key < o.key || (key == o.key && index < o.index);
  }
};

template <class T>
__device__ Entry<T> warp_argmin(Entry<T> entry) {
  const Key<T> key = warp_min(entry.key);
  return {warp_min(entry.key == key ? entry.index : kNoIndex), key};
}

template <class T>
struct alignas(16) IndexedPoint {
  Vec3<T> point;
  uint32_t index;  // kNoIndex for padding

  __device__ Entry<T> entry(Vec3<T> query) const {
    return index == kNoIndex ? Entry<T>::last()
                             : Entry<T>{index, distance_key(squared_distance(point, query))};
  }
};

template <class T>
struct alignas(16) Bounds {
  Box<T> box;
  uint32_t lowest;  // kNoIndex where there is only padding

  static __device__ Bounds empty() {
    const T far = infinity<T>();
    return {{{far, far, far}, {-far, -far, -far}}, kNoIndex};
  }
  // NaN coordinates stay out of the box. Their distances come last, so its bound still holds.
  __device__ void include(const Bounds& o) {
    box = {each_min(box.low, o.box.low), each_max(box.high, o.box.high)};
    lowest = min(lowest, o.lowest);
  }
  __device__ T distance(Vec3<T> query) const { return squared_distance(box, Box<T>{query, query}); }
};

template <class T>
struct Tree {
  static constexpr int kMostLevels = 6;

  IndexedPoint<T>* points;  // [batch, tiles, 32]
  Bounds<T>* bounds;        // [batch, stride]: the tiles', then each level's above
  int tiles, stride;

  // Queues the work of building one tree for each cloud.
  static Tree build(const Context& context, int64_t batch, const Cloud<T>& cloud);

  static RX_HOST_DEVICE int parents_of(int count) { return (count + kWarp - 1) / kWarp; }
  __device__ IndexedPoint<T> point(int64_t b, int64_t i) const {
    return points[b * tiles * kWarp + i];
  }

  // What a warp remembers of each level that it is inside.
  struct Path {
    Entry<T> children[kMostLevels][kWarp];
  };

  // Calls visit(this lane's entry) for every tile that could hold an entry before `bound`, nearest
  // first. visit may lower the bound.
  template <class Visit>
  __device__ void search(int64_t b, Vec3<T> query, const Entry<T>& bound, Path& path,
                         Visit visit) const {
    const int lane = lane_id();
    // Level l has count_at(l) boxes, which follow those of the levels below.
    const auto count_at = [&](int level) { return ((tiles - 1) >> (5 * level)) + 1; };
    int top = 0, start = 0;
    for (; count_at(top) > kWarp; ++top) start += count_at(top);
    const auto open = [&](int level, int parent) {
      const int child = parent * kWarp + lane;
      if (child >= count_at(level)) return Entry<T>::last();
      const Bounds<T> own = bounds[b * stride + start + child];
      return own.lowest == kNoIndex ? Entry<T>::last()
                                    : Entry<T>{own.lowest, distance_key(own.distance(query))};
    };
    Entry<T> mine = open(top, 0);
    for (int level = top, parent = 0;;) {
      const Entry<T> next = warp_argmin(mine);
      if (!(next < bound)) {
        if (level == top) return;
        start += count_at(level++), parent /= kWarp;
        mine = path.children[level][lane];
        continue;
      }
      const int child = parent * kWarp + first_lane(ballot(mine.index == next.index));
      if (mine.index == next.index) mine = Entry<T>::last();
      if (level == 0) {
        visit(point(b, int64_t{child} * kWarp + lane).entry(query));
      } else {
        path.children[level][lane] = mine;
        start -= count_at(--level), parent = child;
        mine = open(level, parent);
      }
    }
  }
};

// Calls visit(this lane's entry) for a whole cloud, 32 points at a time: a search with no index.
template <class T, class Visit>
__device__ void scan_cloud(const Cloud<T>& cloud, int64_t b, Vec3<T> query, Visit visit) {
  const int size = cloud.length(b);
  for (int first = 0; first < size; first += kWarp) {
    const int i = first + lane_id();
    visit(i < size ? IndexedPoint<T>{cloud.point(b, i), uint32_t(i)}.entry(query)
                   : Entry<T>::last());
  }
}

// Building costs a dozen launches, and a query about as much as scanning 2,000 points.
inline bool tree_pays(int64_t batch, int64_t queries, int64_t points) {
  return points > 2048 && queries >= 64 &&
         (points >= 16384 || double(batch) * queries * points > 1e8);
}

}  // namespace rx
