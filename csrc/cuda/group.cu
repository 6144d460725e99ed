// Neighbours to features and bins, in the search's own kernel.
#include "cuda/binning.cuh"
#include "kernels/group.h"

namespace rx {
namespace {

template <class T>
struct GroupWriter {
  static constexpr Wanted kWanted = Wanted::kNearestByIndex;

  Group<T> args;

  template <class PointOf>
  __device__ void operator()(const Query<T>& query, const Candidates<T>& found,
                             PointOf point_of) const {
    int32_t* offsets = args.offsets + query.row * uint32_t(args.bins + 1);
    if (lane_id() == 0) offsets[0] = 0;
    const BinnedNeighbors neighbors(query.point, found, point_of, args.inward(query.b, query.point),
                                    int(args.bins), [&](int s, int end) {
                                      if (lane_id() == 0) offsets[s + 1] = end;
                                    });
    const int k = args.search.k;
    const int64_t first = query.row * uint32_t(k);
    auto* features = reinterpret_cast<Packed<T, 4>*>(args.features);
    const auto write_slots = [&](auto width, const T* center, const T* frame) {
      constexpr int kFours = decltype(width)::value / 4;
#pragma unroll 1
      for (int slot = lane_id(); slot < k; slot += kWarp) {
        T values[kPrincipalFeatures] = {};
        if (slot < found.size) neighbors.features_at(slot, center, frame, values);
        args.indices[first + slot] =
            slot < found.size ? int(query.base + neighbors.index_at(slot)) : -1;
#pragma unroll
        for (int f = 0; f < kFours; ++f)
          features[(first + slot) * kFours + f] = {
              {values[4 * f], values[4 * f + 1], values[4 * f + 2], values[4 * f + 3]}};
      }
    };
    if (args.frame)
      write_slots(std::integral_constant<int, kPrincipalFeatures>{}, args.center + 3 * query.b,
                  args.frame + 9 * query.b);
    else
      write_slots(std::integral_constant<int, kPaperFeatures>{}, nullptr, nullptr);
  }
};

}  // namespace

template <class T>
void group(const Context& context, const Group<T>& args) {
  search_neighbors(context, args.search, GroupWriter<T>{args});
}
RX_INSTANTIATE(group, Group)

}  // namespace rx
