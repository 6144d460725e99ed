// Ball queries above three dimensions. Points come in order of index, so each goes straight to its
// slot.
#pragma once

#include "cuda/distance_tiles.cuh"
#include "kernels/ball_query.h"

namespace rx {

// Counting is a ball query with no slots.
template <class T>
struct Balls {
  Slots slots;
  T* distances;
  int64_t* indices;
  int64_t* counts;  // or null

  struct Collector {
    T* distances;
    int64_t *indices, *count;
    int64_t base, room;
    int found;

    __device__ void add(const Entry<T> (&entries)[kPointsALane]) {
#pragma unroll
      for (const Entry<T>& entry : entries) {
        const uint32_t votes = ballot(entry.index != kNoIndex);
        const int slot = found + votes_before(votes);
        if (entry.index != kNoIndex && slot < room) {
          distances[slot] = bit_cast<T>(entry.key);
          indices[slot] = base + entry.index;
        }
        found += __popc(votes);
      }
    }
    __device__ void end(bool is_real) const {
      if (count && lane_id() == 0) *count = found;
      for (int64_t slot = int64_t{found} + lane_id(); slot < room; slot += kWarp) {
        distances[slot] = is_real ? infinity<T>() : 0;
        indices[slot] = -1;
      }
    }
  };

  __device__ Collector operator()(int64_t row, int64_t, int64_t base) const {
    const int64_t first = slots.first(row);
    return {distances + first,
            indices + first,
            counts ? counts + row : nullptr,
            base,
            slots.count(row),
            0};
  }
};

template <class T>
void balls_by_tiles(const Context& context, const Search<T>& search, const Balls<T>& balls) {
  launch(context, scan_distance_tiles<T, Balls<T>>,
         search.queries.tiles(search.batch, kTileQueries), kTileWarps * kWarp, search, int64_t{0},
         1, balls);
}

}  // namespace rx
