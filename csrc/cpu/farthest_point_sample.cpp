// Farthest point sampling. Each sample depends on the last, so a cloud is one thread's work.
//
// A small cloud is swept whole for each sample; the sweep keeps only each lane's maximum and its
// chunk, and the index is recovered from that one chunk. In a large cloud each child of the Tree
// remembers its farthest point, and a sample opens only the children that it could bring closer.
#include <algorithm>
#include <limits>

#include "cpu/clouds.h"
#include "cpu/tree.h"
#include "kernels/farthest_point_sample.h"

namespace rx {
namespace {

constexpr int kTaken = -1;  // below every distance

template <class T>
constexpr int kSweepChunk = min(8 * kLanes<T>, 64);

// measure_from(sample)(i) is the vector of squared distances to the points from i on.
template <class T, class MeasureFrom>
void sweep(int64_t size, int64_t next, int64_t count, int64_t* out, MeasureFrom measure_from) {
  using I = Int<T>;
  constexpr int W = kLanes<T>, kChunk = kSweepChunk<T>;
  const int64_t padded = round_up(size, kChunk);
  const Buffer<T> buffer(padded);
  T* const distances = buffer.get();
  std::fill(distances, distances + size, infinity<T>());
  std::fill(distances + size, distances + padded, kTaken);

  out[0] = next;
  for (int64_t s = 1; s < count; ++s) {
    distances[next] = kTaken;
    const auto measure = measure_from(next);
    Vec<T> best = splat<T>(kTaken);
    Vec<I> where{};
    for (int64_t chunk = 0; chunk < padded; chunk += kChunk) {
      Vec<T> most{};
      for (int j = 0; j < kChunk; j += W) {
        const Vec<T> d = min(load(distances + chunk + j), measure(chunk + j));
        store(distances + chunk + j, d);
        most = j ? max(most, d) : d;
      }
      where = most > best ? splat<I>(chunk) : where;
      best = max(best, most);
    }
    const Vec<T> top = splat(lane_max(best));
    const int64_t chunk = lane_min(best == top ? where : splat(std::numeric_limits<I>::max()));
    uint64_t equal = 0;
    for (int j = 0; j < kChunk; j += W)
      equal |= uint64_t{bits_of(load(distances + chunk + j) == top)} << j;
    next = chunk + __builtin_ctzll(equal);
    out[s] = next;
  }
}

template <class T>
void sample_by_sweeping(const Cloud<T>& cloud, int64_t b, int64_t start, int64_t count,
                        int64_t* out) {
  const Columns<T> columns(cloud, b, kSweepChunk<T>, 0);
  sweep<T>(cloud.length(b), start, count, out, [points = columns.view()](int64_t next) {
    return [points, sample = splat(points.point(next))](int64_t i) {
      return squared_distance(points.points(i), sample);
    };
  });
}

template <class T>
void sample_in_any_dimension(const Cloud<T>& cloud, int64_t b, int64_t start, int64_t count,
                             int64_t* out) {
  constexpr int W = kLanes<T>;
  const int64_t size = cloud.length(b), dimensions = cloud.dimensions;
  const T* const rows = cloud.row(b, 0);
  std::vector<T> panels(round_up(size, kSweepChunk<T>) * dimensions);  // [size / W, dimensions, W]
  for (int64_t i = 0; i < size; ++i)
    for (int64_t c = 0; c < dimensions; ++c)
      panels[(i / W * dimensions + c) * W + i % W] = rows[i * dimensions + c];
  sweep<T>(size, start, count, out, [&](int64_t next) {
    return [=, points = panels.data(), sample = rows + next * dimensions](int64_t i) {
      return sum_of_squares<Vec<T>>(dimensions, [&](int64_t c) {
        return load(points + i * dimensions + c * W) - splat(sample[c]);
      });
    };
  });
}

template <class T>
class TreeSampler {
 public:
  using I = Int<T>;
  static constexpr int W = kLanes<T>, kFan = Tree<T>::kFan;

  explicit TreeSampler(const Tree<T>& tree)
      : tree_(tree), distances_(tree.slots()), children_(tree.node_count()) {}

  // Takes a point, and returns the index of the one that is now farthest.
  template <bool kFirst>
  int64_t take(int64_t index, Vec3<T> point) {
    return update_node<kFirst>(0, splat(point), index).index;
  }

 private:
  struct Farthest {
    T distance;
    I index;
  };
  struct Children {
    T distances[kFan];
    I indices[kFan];
  };

  static RX_HOST_DEVICE Farthest farthest_of(const Children& children) {
    Vec<T> most = load(children.distances);
    for (int c = W; c < kFan; c += W) most = max(most, load(children.distances + c));
    const T top = lane_max(most);
    Vec<I> lowest = splat(std::numeric_limits<I>::max());
    for (int c = 0; c < kFan; c += W)
      lowest = load(children.distances + c) == splat(top) ? min(lowest, load(children.indices + c))
                                                          : lowest;
    return {top, lane_min(lowest)};
  }

  // `taken` is the sample's index if this leaf may hold it, or else negative.
  template <bool kFirst>
  RX_HOST_DEVICE Farthest update_leaf(int64_t first, int size, const Vec3<Vec<T>> sample, I taken) {
    const auto points = tree_.view().from(first);
    const I* const indices = tree_.indices() + first;
    T* const distances = &distances_[first];
    if (kFirst) std::fill_n(distances, size, infinity<T>());
    // The last vector's spare lanes are another leaf's.
    const int last = (size - 1) / W * W;
    const Vec<I> real = lane_numbers<I>() < splat<I>(size - last);
    const auto updated = [&](int i) {
      const Vec<T> d = min(load(distances + i), squared_distance(points.points(i), sample));
      return taken < 0 ? d : load(indices + i) == splat(taken) ? splat<T>(kTaken) : d;
    };
    const Vec<T> tail = real ? updated(last) : splat<T>(kTaken - 1);
    store(distances + last, real ? tail : load(distances + last));
    Vec<T> most = tail;
    for (int i = 0; i < last; i += W) {
      const Vec<T> d = updated(i);
      store(distances + i, d);
      most = max(most, d);
    }
    const Vec<T> top = splat(lane_max(most));
    const Vec<I> never = splat(std::numeric_limits<I>::max());
    Vec<I> lowest = tail == top ? load(indices + last) : never;
    for (int i = 0; i < last; i += W)
      lowest = min(lowest, load(distances + i) == top ? load(indices + i) : never);
    return {top[0], lane_min(lowest)};
  }

  template <bool kFirst>
  Farthest update_node(int64_t number, const Vec3<Vec<T>>& sample, I taken) {
    const auto& node = tree_.node(number);
    Children& known = children_[number];
    uint32_t stale = 0;
    for (int c = 0; c < kFan; c += W) {
      if (kFirst) {
        store(known.distances + c, splat<T>(kTaken - 1));
        store(known.indices + c, Vec<I>{});
      }
      const auto closer = node.distances(sample, c) < load(known.distances + c);
      stale |= (kFirst ? ~0u : bits_of(closer) | bits_of(load(known.indices + c) == splat(taken)))
               << c;
    }
    for (stale &= low_bits(node.children); stale; stale &= stale - 1) {
      const int c = __builtin_ctz(stale);
      const Farthest now =
          node.size[c] > tree_.leaf_size()
              ? update_node<kFirst>(node.first[c], sample, taken)
              : update_leaf<kFirst>(node.first[c], node.size[c], sample,
                                    kFirst || known.indices[c] == taken ? taken : -1);
      known.distances[c] = now.distance;
      known.indices[c] = now.index;
    }
    return farthest_of(known);
  }

  const Tree<T>& tree_;
  Buffer<T> distances_;
  Buffer<Children> children_;
};

template <class T>
void sample_by_tree(const Cloud<T>& cloud, int64_t b, int64_t start, int64_t count, int64_t* out,
                    int threads) {
  // Leaves far smaller than a sample's own region would be opened together anyway.
  const Tree<T> tree(cloud, b, threads, clamp(2 * cloud.length(b) / count, 128, 1024));
  TreeSampler<T> sampler(tree);
  const T* const xyz = cloud.of(b);
  out[0] = start;
  out[1] = sampler.template take<true>(start, load_point(xyz, start));
  for (int64_t s = 2; s < count; ++s)
    out[s] = sampler.template take<false>(out[s - 1], load_point(xyz, out[s - 1]));
}

// A tree costs about 120 sweeps to build, and then a sample as much as sweeping 1,100 points.
bool tree_pays(int64_t size, int64_t count) { return count * (size - 1100) > 120 * size; }

}  // namespace

template <class T>
void farthest_point_sample(const Context& context, const FarthestPointSample<T>& args) {
  const Cloud<T>& points = args.points;
  check_ptr(context, points, args.batch);
  const auto sample = [&](int64_t b, int threads) {
    const int64_t size = points.length(b), count = min(args.slot_count(b), size);
    int64_t* const out = args.indices + args.first_slot(b);
    std::fill(out + count, out + args.slot_count(b), -1);
    if (count == 0) return;
    if (points.dimensions > 3)
      sample_in_any_dimension(points, b, args.first(b), count, out);
    else if (tree_pays(size, count))
      sample_by_tree(points, b, args.first(b), count, out, threads);
    else
      sample_by_sweeping(points, b, args.first(b), count, out);
    const int64_t base = points.base(b);
    for (int64_t s = 0; s < count; ++s) out[s] += base;
  };
  if (args.batch == 1)
    sample(0, context.threads);
  else
    parallel_for(context.threads, args.batch, [&](int64_t b) { sample(b, 1); });
}
RX_INSTANTIATE(farthest_point_sample, FarthestPointSample)

}  // namespace rx
