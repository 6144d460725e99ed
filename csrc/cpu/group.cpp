// Neighbours to features and bins. A query's neighbours go from search.h straight into columns,
// where a vector of them at a time gets its bin and its features; a counting sort then places them.
#include "kernels/group.h"
#include "cpu/search.h"

namespace rx {
namespace {

template <class T>
class GroupWriter {
 public:
  using I = Int<T>;
  using V = Vec<T>;

  explicit GroupWriter(const Group<T>& args)
      : args_(args), k_(args.search.k), offsets_(k_), along_(k_), slots_(k_) {}

  void operator()(int64_t b, int64_t q, Candidates<I>& found) {
    const int64_t row = args_.search.queries.first(b) + q, count = found.size,
                  width = args_.width();
    T* const features = args_.features + row * k_ * width;
    int64_t* const indices = args_.indices + row * k_;
    int32_t* const edges = args_.offsets + row * (args_.bins + 1);
    std::fill(features + count * width, features + k_ * width, 0);
    std::fill(indices + count, indices + k_, -1);
    std::fill_n(edges, args_.bins + 1, 0);
    if (count == 0) return;

    const Vec3<T> query = args_.search.queries.point(b, q);
    const Neighborhood<T> shape = gather(b, query, found);
    place_in_bins(shape, count, edges);
    const int64_t base = args_.search.points.base(b);
    for (int64_t j = 0; j < count; ++j) indices[slots_[j]] = base + found.indices[j];
    if (!is_finite(shape))
      std::fill_n(features, count * width, not_a_number<T>());
    else if (args_.frame)
      write_features<kPrincipalFeatures>(b, query, shape, count, features);
    else
      write_features<kPaperFeatures>(b, query, shape, count, features);
  }

 private:
  // Puts the neighbours in index order, and their offsets from the query in offsets_.
  Neighborhood<T> gather(int64_t b, Vec3<T> query, Candidates<I>& found) {
    const T* const xyz = args_.search.points.of(b);
    const int64_t count = found.size;
    int64_t last = count - 1;
    while (last > 0 && found.keys[last - 1] == found.keys[last]) --last;
    const Vec3<T> farthest = load_point(xyz, found.indices[last]) - query;
    std::copy_n(found.indices.get(), count, found.keys.get());
    found.partial_sort(count);

    Vec3<T> sum{};
    for (int64_t j = 0; j < count; ++j) {
      const Vec3<T> v = load_point(xyz, found.indices[j]) - query;
      offsets_.set(j, v);
      sum = sum + v;
    }
    // Repeating a neighbour to fill the last vector changes no extreme.
    for (int64_t j = count; j % kLanes<T>; ++j) offsets_.set(j, farthest);
    return describe_neighborhood(sum * (T(1) / count), farthest, args_.inward(b, query));
  }

  // Fills slots_ and `edges`, which arrives zeroed.
  void place_in_bins(const Neighborhood<T>& shape, int64_t count, int32_t* edges) {
    const auto offsets = offsets_.view();
    V low = splat(infinity<T>()), high = -low;
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const V along = dot(offsets.points(j), splat(shape.axis));
      store(&along_[j], along);
      low = min(low, along);
      high = max(high, along);
    }
    const T lowest = lane_min(low);
    const T per_length = is_finite(shape)
                             ? bins_per_length(lowest, lane_max(high), shape.negligible, args_.bins)
                             : 0;
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const V position = bin_position(load(&along_[j]), splat(lowest), splat(per_length),
                                      splat(T(args_.bins - 1)));
      store(&slots_[j], __builtin_convertvector(position, Vec<I>));
    }
    // edges[s + 1] counts bin s, then is where it starts, and at last where it ends.
    for (int64_t j = 0; j < count; ++j) ++edges[slots_[j] + 1];
    for (int32_t s = 1, start = 0; s <= args_.bins; ++s) start += std::exchange(edges[s], start);
    for (int64_t j = 0; j < count; ++j) slots_[j] = edges[slots_[j] + 1]++;
  }

  template <int kWidth>
  void write_features(int64_t b, Vec3<T> query, const Neighborhood<T>& shape, int64_t count,
                      T* out) {
    const Neighborhood<V> wide{splat(shape.reference), splat(shape.direction), splat(shape.axis),
                               splat(shape.negligible)};
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const Vec3<V> v = offsets_.view().points(j);
      V values[kWidth];
      paper_features(v, wide, values);
      if constexpr (kWidth == kPrincipalFeatures) {
        Vec3<V> axes[3];
        for (int a = 0; a < 3; ++a) axes[a] = splat(load_point(args_.frame, 3 * b + a));
        principal_features(v, wide, splat(query - load_point(args_.center, b)), axes, values);
      }
      for (int lane = 0; lane < min<int64_t>(kLanes<T>, count - j); ++lane)
        for (int f = 0; f < kWidth; ++f)
          out[int64_t{slots_[j + lane]} * kWidth + f] = values[f][lane];
    }
  }

  const Group<T>& args_;
  int64_t k_;
  Columns<T> offsets_;
  Buffer<T> along_;
  Buffer<I> slots_;
};

}  // namespace

template <class T>
void group(const Context& context, const Group<T>& args) {
  search_neighbors(context, args.search, [&] { return GroupWriter<T>(args); });
}
RX_INSTANTIATE(group, Group)

}  // namespace rx
