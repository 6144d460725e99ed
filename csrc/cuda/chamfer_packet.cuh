// Nearest points through the Tree, for a packet of finite queries that lie close together.
//
// The packet walks the tree once, by its own box. A tile that many of its queries need is scanned
// with a lane for each query, and any other with a lane for each point.
#pragma once

#include "cuda/tree.cuh"

namespace rx {

// Each lane brings a query. Lanes that have none repeat another's, and are not `is_real`.
template <class T>
__device__ Entry<T> match_packet(const CloudTree<T>& tree, Vec3<T> query, bool is_real,
                                 typename CloudTree<T>::Path& path) {
  constexpr int kMany = 12;
  const Box<T> packet = warp_bounds(Bounds<T>{{query, query}, 0}).box;
  const auto entry_of = [](T squared, uint32_t index) {
    return Entry<T>{index, bit_cast<Key<T>>(squared)};
  };
  Entry<T> best = is_real ? Entry<T>::last() : Entry<T>{}, worst = Entry<T>::last();
  uint32_t needy = 0;
  tree.walk(
      tree.top(), worst, path,
      [&](const Bounds<T>& own) { return entry_of(own.distance(packet), own.lowest); },
      [&](const Bounds<T>* box) {
        const Bounds<T> own = *box;
        needy = ballot(entry_of(own.distance({query, query}), own.lowest) < best);
        return needy != 0;
      },
      [&](const IndexedPoint<T>* tile) {
        if (__popc(needy) >= kMany) {
#pragma unroll 16
          for (int j = 0; j < kWarp; ++j) {
            const IndexedPoint<T> p = tile[j];
            best = min(best, entry_of(squared_distance(p.point, query), p.index));
          }
        } else {
          const IndexedPoint<T> p = tile[lane_id()];
          Entry<T> offered = Entry<T>::last();
#pragma unroll 1
          for (int owner; needy; needy ^= 1u << owner) {
            owner = kWarp - 1 - __clz(needy);
            const Vec3<T> theirs{from_lane(query.x, owner), from_lane(query.y, owner),
                                 from_lane(query.z, owner)};
            const Entry<T> least =
                warp_argmin(entry_of(squared_distance(p.point, theirs), p.index));
            if (lane_id() == owner) offered = least;
          }
          best = min(best, offered);
        }
        worst.key = warp_max(best.key);
        worst.index = warp_max(best.key == worst.key ? best.index : 0);
      });
  return best;
}

}  // namespace rx
