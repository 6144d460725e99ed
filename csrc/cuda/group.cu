// Neighbours to features and bins, in the search's own kernel. The warp's list never leaves shared
// memory: each entry's key becomes its bin, and sorting it again gives the order of the slots.
#include "cuda/search.cuh"

namespace rx {
namespace {

template <class T>
struct GroupWriter {
  Group<T> args;

  __device__ void operator()(int64_t b, int64_t q, Candidates<T>& found) const {
    const int64_t row = b * args.search.queries.size + q;
    const Vec3<T> query = args.search.queries.point(b, q);
    const auto offset_of = [&](int j) {
      return args.search.points.point(b, found.entries[j].index) - query;
    };
    Neighborhood<T> shape{};
    if (found.size > 0) {
      shape = describe(b, query, found, offset_of);
      sort_by_bin(shape, found, offset_of);
    }
    for (int s = lane_id(); s <= args.bins; s += kWarp) {
      int low = 0;
      for (int high = found.size; low < high;) {
        const int middle = low + (high - low) / 2;
        if (found.entries[middle].key < Key<T>(s))
          low = middle + 1;
        else
          high = middle;
      }
      args.offsets[row * (args.bins + 1) + s] = low;
    }
    for (int j = lane_id(); j < args.search.k; j += kWarp) {
      const int64_t slot = row * args.search.k + j;
      T values[kPrincipalFeatures] = {};
      if (j < found.size) features_of(b, query, offset_of(j), shape, values);
      args.indices[slot] = j < found.size ? int64_t{found.entries[j].index} : -1;
      auto* out = reinterpret_cast<Packed<T, 4>*>(args.features + slot * args.width());
#pragma unroll
      for (int f = 0; f < kPrincipalFeatures; f += 4)
        if (f < args.width())
          out[f / 4] = {{values[f], values[f + 1], values[f + 2], values[f + 3]}};
    }
  }

  template <class OffsetOf>
  __device__ Neighborhood<T> describe(int64_t b, Vec3<T> query, const Candidates<T>& found,
                                      OffsetOf offset_of) const {
    const Key<T> last_key = found.entries[found.size - 1].key;
    Vec3<T> sum{};
    int nearer = 0;
    for (int j = lane_id(); j < found.size; j += kWarp)
      sum = sum + offset_of(j), nearer += found.entries[j].key < last_key;
    sum = {warp_sum(sum.x), warp_sum(sum.y), warp_sum(sum.z)};
    return describe_neighborhood(sum * (T(1) / found.size), offset_of(warp_sum(nearer)),
                                 args.inward(b, query));
  }

  template <class OffsetOf>
  __device__ void sort_by_bin(const Neighborhood<T>& shape, Candidates<T>& found,
                              OffsetOf offset_of) const {
    T low = infinity<T>(), high = -low;
    for (int j = lane_id(); j < found.size; j += kWarp) {
      const T along = dot(offset_of(j), shape.axis);
      low = min(low, along), high = max(high, along);
    }
    low = warp_min(low), high = warp_max(high);
    const T per_length =
        is_finite(shape) ? bins_per_length(low, high, shape.negligible, args.bins) : 0;
    warp_sync();
    for (int j = lane_id(); j < found.size; j += kWarp)
      found.entries[j].key =
          int(bin_position(dot(offset_of(j), shape.axis), low, per_length, T(args.bins - 1)));
    found.partial_sort(found.size);
  }

  __device__ void features_of(int64_t b, Vec3<T> query, Vec3<T> v, const Neighborhood<T>& shape,
                              T* values) const {
    paper_features(v, shape, values);
    if (args.frame) {
      const T* frame = args.frame + 9 * b;
      const Vec3<T> axes[3] = {load_point(frame, 0), load_point(frame, 1), load_point(frame, 2)};
      principal_features(v, shape, query - load_point(args.center, b), axes, values);
    }
    if (is_finite(shape)) return;
#pragma unroll
    for (int f = 0; f < kPrincipalFeatures; ++f) values[f] = not_a_number<T>();
  }
};

}  // namespace

template <class T>
void group(const Context& context, const Group<T>& args) {
  search_neighbors(context, args.search, GroupWriter<T>{args});
}
RX_INSTANTIATE(group, Group)

}  // namespace rx
