// The points in a ball: search.cuh lists or counts them, and this writes them out.
#include "cuda/ball_by_tiles.cuh"
#include "cuda/search.cuh"
#include "kernels/ball_query.h"

namespace rx {
namespace {

template <class T>
struct BallWriter {
  static constexpr Wanted kWanted = Wanted::kFirstInBall;

  Slots slots;
  T* distances;
  int64_t* indices;

  template <class PointOf>
  __device__ void operator()(const Query<T>& query, const Candidates<T>& found,
                             PointOf point_of) const {
    const T spare = query.is_real ? infinity<T>() : 0;
    const int64_t first = slots.first(query.row);
    const int count = slots.count(query.row);
#pragma unroll 1
    for (int j = lane_id(); j < count; j += kWarp) {
      const bool is_filled = j < found.size;
      const uint32_t index = is_filled ? found.indices[j] : 0;
      distances[first + j] = is_filled ? squared_distance(point_of(index), query.point) : spare;
      indices[first + j] = is_filled ? int(query.base + index) : -1;
    }
  }
};

struct CountWriter {
  static constexpr Wanted kWanted = Wanted::kCountInBall;

  int64_t* counts;

  template <class T, class PointOf>
  __device__ void operator()(const Query<T>& query, const Candidates<T>& found, PointOf) const {
    if (lane_id() == 0) counts[query.row] = found.size;
  }
};

}  // namespace

template <class T>
void ball_query(const Context& context, const BallQuery<T>& args) {
  if (args.search.points.dimensions > 3)
    return balls_by_tiles(context, args.search,
                          {args.slots, args.distances, args.indices, nullptr});
  search_neighbors(context, args.search, BallWriter<T>{args.slots, args.distances, args.indices});
}
RX_INSTANTIATE(ball_query, BallQuery)

template <class T>
void radius_count(const Context& context, const RadiusCount<T>& args) {
  if (args.search.points.dimensions > 3)
    return balls_by_tiles(context, args.search, {Slots{}, nullptr, nullptr, args.counts});
  search_neighbors(context, args.search, CountWriter{args.counts});
}
RX_INSTANTIATE(radius_count, RadiusCount)

}  // namespace rx
