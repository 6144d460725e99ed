// The spatial index that neighbour search, Chamfer and sampling share.
//
// Points are sorted along a Hilbert curve and cut into tiles of 32, one point a lane. 32 tiles make
// a node, and so on up, each with a tight box, so a warp tests a node's children in one step. Boxes
// also carry their lowest index, which lets a search skip the ties that could not win.
#pragma once

#include "cuda/clouds.cuh"
#include "cuda/warp.cuh"

namespace rx {

// A value that every lane already has. Knowing that, the compiler keeps it, does not work it out
// again in loops, and drops the code for branches that split a warp.
template <class U>
__device__ U uniform(U value) {
  return from_lane(value, 0);
}

constexpr uint32_t kNoIndex = 0xffffffffu;

// A point's place in a query's order: by key, then by index.
template <class T>
struct alignas(2 * sizeof(T)) Entry {
  uint32_t index;
  Key<T> key;

  // After every entry with a key up to this one, but not after a tile's padding.
  static __device__ Entry after(Key<T> key) { return {kNoIndex, key}; }
  static __device__ Entry last() { return after(~Key<T>{0}); }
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

// warp_min of numbers that are not NaN. A float's bits order as it does once a negative one's are
// flipped, and integers reduce in one step.
template <class T>
__device__ T warp_least(T value) {
  if constexpr (sizeof(T) == 4) {
    const auto flip = [](int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
    return bit_cast<T>(flip(warp_min(flip(bit_cast<int>(value)))));
  } else {
    return warp_min(value);
  }
}

// A ranking makes an entry of a squared distance and an index, and never falls as either grows.
template <class T>
struct ByDistance {
  __device__ Entry<T> operator()(T squared, uint32_t index) const {
    return {index, distance_key(squared)};
  }
};

template <class T>
struct alignas(16) IndexedPoint {
  Vec3<T> point;
  uint32_t index;

  static __device__ IndexedPoint padding() { return {{not_a_number<T>(), 0, 0}, kNoIndex}; }
};

template <class T>
struct alignas(16) Bounds {
  Box<T> box;
  uint32_t lowest;

  static __device__ Bounds empty() {
    const T far = infinity<T>();
    return {{{far, far, far}, {-far, -far, -far}}, kNoIndex};
  }
  // NaN coordinates stay out of the box. Their distances come last, so its bound still holds.
  __device__ void include(const Bounds& o) {
    box = {each_min(box.low, o.box.low), each_max(box.high, o.box.high)};
    lowest = min(lowest, o.lowest);
  }
  // As squared_distance of two boxes, in fewer instructions.
  __device__ T distance(const Box<T>& other) const {
    const auto outside = [](T below, T above) { return std::fmax(std::fmax(below, above), T(0)); };
    const Vec3<T> below = box.low - other.high, above = other.low - box.high;
    const Vec3<T> d{outside(below.x, above.x), outside(below.y, above.y),
                    outside(below.z, above.z)};
    return dot(d, d);
  }
};

template <class T>
__device__ Bounds<T> warp_bounds(Bounds<T> own) {
  const Box<T>& box = own.box;
  return {{{warp_least(box.low.x), warp_least(box.low.y), warp_least(box.low.z)},
           {-warp_least(-box.high.x), -warp_least(-box.high.y), -warp_least(-box.high.z)}},
          warp_min(own.lowest)};
}

constexpr int kMostTreeLevels = 6;

// One cloud's part of a Tree.
template <class T>
struct CloudTree {
  IndexedPoint<T>* points;  // [tiles, 32]
  Bounds<T>* bounds;        // the tiles', then each level's above
  int tiles;

  // What a warp remembers of each level that it is inside.
  struct Path {
    Entry<T> children[kMostTreeLevels][kWarp];
  };

  struct Level {
    int number, start;  // start is its first box
  };
  __device__ int count_at(int level) const { return ((tiles - 1) >> (5 * level)) + 1; }
  __device__ Level above(Level l) const { return {l.number + 1, l.start + count_at(l.number)}; }
  __device__ Level below(Level l) const { return {l.number - 1, l.start - count_at(l.number - 1)}; }
  __device__ Level top() const {
    Level level{};
    while (count_at(level.number) > kWarp) level = above(level);
    return level;
  }

  // Calls visit(its points) for every tile that could hold an entry before `bound`, the most
  // promising first. visit may lower the bound. least_in(bounds) is at or before every entry in a
  // box, and matters(bounds), called on the whole warp, may still turn that box down.
  template <class LeastIn, class Matters, class Visit>
  __device__ void walk(Level top, const Entry<T>& bound, Path& path, LeastIn least_in,
                       Matters matters, Visit visit) const {
    constexpr uint32_t kNone = 0xffffffffu;
    const uint32_t lane = lane_id();
    Level level = top;
    for (uint32_t node = 0;;) {
      Entry<T> mine = Entry<T>::last();
      if (const int child = node * kWarp + lane; child < count_at(level.number))
        mine = least_in(Bounds<T>(bounds[uint32_t(level.start + child)]));
      const auto take_next = [&] {
        for (;;) {
          // The order need not be exact, so the lane can ride in the key's low bits.
          const uint32_t coarse = mine.key >> (8 * sizeof(T) - 32);
          const uint32_t order = mine < bound ? (coarse / kWarp * kWarp) | lane : kNone;
          const uint32_t next = warp_min(order);
          if (order == next) mine.key = Entry<T>::last().key;
          if (next == kNone || matters(bounds + (level.start + node * kWarp + next % kWarp)))
            return next;
        }
      };
      uint32_t next = take_next();
      for (; level.number == 0 && next != kNone; next = take_next())
        visit(points + (node * kWarp + next % kWarp) * kWarp);
      for (; next == kNone; next = take_next()) {
        if (level.number == top.number) return;
        level = above(level);
        node /= kWarp;
        mine = path.children[level.number][lane];
      }
      path.children[level.number][lane] = mine;
      level = below(level);
      node = node * kWarp + next % kWarp;
    }
  }

  // The walk for one query. Calls visit(this lane's entry).
  template <class Ranking, class Visit>
  __device__ void search(Level top, Vec3<T> query, Ranking rank, const Entry<T>& bound, Path& path,
                         Visit visit) const {
    // Every distance from a NaN is NaN. Saying so of the boxes too lets their indices rule them
    // out.
    const bool is_nan = query.x != query.x || query.y != query.y || query.z != query.z;
    const T least = is_nan ? not_a_number<T>() : 0;
    walk(
        top, bound, path,
        [&](const Bounds<T>& own) {
          return rank(own.distance({query, query}) + least, own.lowest);
        },
        [](const Bounds<T>*) { return true; },
        [&](const IndexedPoint<T>* tile) {
          const IndexedPoint<T> p = tile[lane_id()];
          visit(rank(squared_distance(p.point, query), p.index));
        });
  }
};

// A tree for each cloud of a batch. Where each lies follows from its first row alone, so the host
// needs no lengths.
template <class T>
struct Tree {
  int64_t batch;
  Cloud<T> cloud;
  IndexedPoint<T>* points;
  Bounds<T>* bounds;

  static int64_t bytes(int64_t batch, const Cloud<T>& cloud) {
    const Tree tree{batch, cloud};
    return tree.slots() * sizeof(IndexedPoint<T>) +
           first_box(cloud.rows(batch), batch) * sizeof(Bounds<T>);
  }
  // The tree that is, or is to be built, in those bytes.
  static Tree in(char* room, int64_t batch, const Cloud<T>& cloud) {
    Tree tree{batch, cloud, reinterpret_cast<IndexedPoint<T>*>(room)};
    tree.bounds = reinterpret_cast<Bounds<T>*>(tree.points + tree.slots());
    return tree;
  }
  static Tree in_scratch(const Context& context, int64_t batch, const Cloud<T>& cloud) {
    return in(context.scratch<char>(bytes(batch, cloud)), batch, cloud);
  }

  // Queues the work of filling a tree, or two with the same batch in as many launches as one.
  static void fill(const Context& context, const Tree& first, const Tree* second = nullptr);
  static Tree build(const Context& context, int64_t batch, const Cloud<T>& cloud) {
    const Tree tree = in_scratch(context, batch, cloud);
    fill(context, tree);
    return tree;
  }

  RX_HOST_DEVICE int64_t slots() const { return first_slot(cloud.rows(batch), batch); }
  __device__ int64_t first_slot(int64_t b) const { return first_slot(cloud.first(b), b); }
  // Called on a whole warp.
  __device__ CloudTree<T> of(int64_t b) const {
    return {points + uniform(first_slot(b)), bounds + uniform(first_box(cloud.first(b), b)),
            uniform<int>(ceil_div(cloud.length(b), kWarp))};
  }

 private:
  static RX_HOST_DEVICE int64_t first_slot(uint64_t row, int64_t b) {
    return (row / kWarp + b) * kWarp;
  }
  static RX_HOST_DEVICE int64_t first_box(uint64_t row, int64_t b) {
    return row / (kWarp - 1) + kMostTreeLevels * b;
  }
};

// For choosing a method: the time that even a small Tree takes to build, and how much longer than
// on an H100 work takes that fills the card.
constexpr double kTreeMicroseconds = 55;
inline double slowness_of(const Context& context) { return 132.0 / multiprocessors(context); }

// Calls visit(this lane's entry) for points `begin` to `end`, 32 at a time: a search with no index.
template <class T, class Ranking, class Visit>
__device__ void scan_points(const T* xyz, uint32_t begin, uint32_t end, Vec3<T> query, Ranking rank,
                            Visit visit) {
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kWarp) {
    const uint32_t i = first + lane_id();
    visit(i < end ? rank(squared_distance(load_point(xyz, i), query), i) : Entry<T>::last());
  }
}

}  // namespace rx
