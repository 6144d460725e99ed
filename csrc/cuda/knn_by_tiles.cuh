// Nearest neighbours above three dimensions. One launch fills a list in scratch for each query and
// each part of its cloud, and a second merges and sorts them. Clouds have several parts only where
// the queries are too few to fill the card.
#pragma once

#include "cuda/distance_tiles.cuh"
#include "cuda/search.cuh"

namespace rx {

template <class T>
struct TileLists {
  Key<T>* keys;
  uint32_t* indices;
  int* sizes;
  int k, room;

  struct Collector {
    Nearest<T> best;
    int* size;

    __device__ void add(const Entry<T> (&entries)[kPointsALane]) {
#pragma unroll
      for (const Entry<T>& entry : entries) best.found.append(entry, entry < best.bound);
      if (best.found.size >= best.cut_at) best.cut();
    }
    __device__ void end(bool) const {
      if (lane_id() == 0) *size = best.found.size;
    }
  };

  RX_HOST_DEVICE int64_t stride() const { return int64_t{room} + (kPointsALane - 1) * kWarp; }
  __device__ Nearest<T> at(int64_t place, int size) const {
    const Candidates<T> found{keys + place * stride(), indices + place * stride(), size};
    return {found, k, room, Entry<T>::after(kNanKey<T>)};
  }
  __device__ Collector operator()(int64_t, int64_t place, int64_t) const {
    return {at(place, 0), sizes + place};
  }
};

// A warp a query.
template <class T, class Writer>
__global__ void merge_tile_lists(Search<T> search, int64_t first_tile, int parts,
                                 TileLists<T> lists, Writer write) {
  const int64_t warp = uniform(thread_number() / kWarp), tile = warp / kTileQueries;
  const int q = warp % kTileQueries;
  const QueryTile<T> own(search, first_tile + tile);
  if (q >= own.count) return;
  const auto place_of = [&](int part) { return (tile * parts + part) * kTileQueries + q; };
  Nearest<T> best = lists.at(place_of(0), lists.sizes[place_of(0)]);
  for (int part = 1; part < parts; ++part) {
    const Candidates<T> other = lists.at(place_of(part), lists.sizes[place_of(part)]).found;
    for (int first = 0; first < other.size; first += kWarp)
      best.offer(first + lane_id() < other.size ? other[first + lane_id()] : Entry<T>::last());
  }
  finish<Wanted::kNearestByDistance, false>(best);
  const uint32_t base = search.points.base(own.b);
  write(Query<T>{own.b, own.first_row + q, {}, q < own.real, base}, best.found, nullptr);
}

template <class T, class Writer>
void knn_by_tiles(const Context& context, const Search<T>& search, Writer write) {
  constexpr int64_t kLeastInPart = 4 * kTilePoints, kMostEntries = 1 << 23;
  if (search.queries.rows(search.batch) == 0) return;
  const int64_t tiles = search.queries.tiles(search.batch, kTileQueries);
  const int64_t mean_size = search.points.rows(search.batch) / search.batch;
  TileLists<T> lists{};
  lists.k = min(search.k, search.points.size);
  lists.room = Nearest<T>::room_for(lists.k);
  const int64_t most_blocks = max<int64_t>(kMostEntries / (kTileQueries * lists.stride()), 1);
  const int64_t useful_parts = max<int64_t>(mean_size / max(kLeastInPart, lists.stride()), 1);
  const int parts =
      clamp(min<int64_t>(2 * multiprocessors(context), most_blocks) / tiles, 1, useful_parts);
  const int64_t at_once = min(tiles, most_blocks), places = at_once * parts * kTileQueries;
  lists.keys = context.scratch<Key<T>>(places * lists.stride());
  lists.indices = context.scratch<uint32_t>(places * lists.stride());
  lists.sizes = context.scratch<int>(places);
  for (int64_t first = 0; first < tiles; first += at_once) {
    const int64_t count = min(at_once, tiles - first);
    launch(context, scan_distance_tiles<T, TileLists<T>>, count * parts, kTileWarps * kWarp, search,
           first, parts, lists);
    launch(context, merge_tile_lists<T, Writer>, count * kQueriesAWarp, kTileWarps * kWarp, search,
           first, parts, lists, write);
  }
}

}  // namespace rx
