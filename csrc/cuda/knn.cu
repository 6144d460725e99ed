// k nearest neighbours: search.cuh finds them, and this writes them out.
#include "cuda/knn_by_tiles.cuh"
#include "cuda/search.cuh"
#include "kernels/knn.h"

namespace rx {
namespace {

template <class T>
struct KnnWriter {
  static constexpr Wanted kWanted = Wanted::kNearestByDistance;

  int k;
  T* distances;
  int64_t* indices;

  template <class PointOf>
  __device__ void operator()(const Query<T>& query, const Candidates<T>& found, PointOf) const {
    const T spare = query.is_real ? infinity<T>() : 0;
    int64_t at = query.row * uint32_t(k) + lane_id();
#pragma unroll 1
    for (int j = lane_id(); j < k; j += kWarp) {
      T distance = spare;
      int index = -1;
      if (j < found.size) {
        distance = bit_cast<T>(found.keys[j]);
        index = query.base + found.indices[j];
      }
      distances[at] = distance;
      indices[at] = index;
      at += kWarp;
    }
  }
};

}  // namespace

template <class T>
void knn(const Context& context, const Knn<T>& args) {
  const KnnWriter<T> writer{int(args.search.k), args.distances, args.indices};
  if (args.search.points.dimensions > 3) return knn_by_tiles(context, args.search, writer);
  search_neighbors(context, args.search, writer);
}
RX_INSTANTIATE(knn, Knn)

}  // namespace rx
