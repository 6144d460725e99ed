// Neighbour search, for knn, group and ball queries: a warp a query, handing its neighbours to a
// Writer.
//
// A small float cloud is scanned in shared memory. A large one is searched through the Tree, which
// offers only the tiles that can matter. Either way the warp gathers a little more than it needs,
// and then selects.
//
// A Writer has `static constexpr Wanted kWanted`, and is called on a whole warp for every query,
// padded ones too, as write(query, found, point_of). `found` are the Candidates, whose keys it may
// change, and point_of(index) is the quickest way to one's coordinates.
#pragma once

#include "cuda/staged_cloud.cuh"
#include "kernels/cloud.h"

namespace rx {

enum class Wanted {
  kNearestByDistance,
  kNearestByIndex,  // the same points, and cheaper. No sum over them depends on the method
};

template <class T>
struct Query {
  int64_t b, row;  // the row counts through the batch
  Vec3<T> point;
  bool is_real;
};

constexpr int kScanWarps = 16, kTreeSearchWarps = 4, kListRoom = 160, kMostInSharedList = 112;

template <class T>
struct alignas(16) SharedList {
  Key<T> keys[kListRoom];
  uint32_t indices[kListRoom];
};

// One cloud's part of a Search.
template <class T>
struct CloudSearch {
  int64_t b, first_query;
  const T *queries, *points;
  uint32_t asked, size;
  int k;

  __device__ CloudSearch(const Search<T>& search, int64_t b)
      : b(b),
        first_query(uniform(first_row(search.queries, b))),
        queries(search.queries.xyz + 3 * first_query),
        points(search.points.xyz + 3 * uniform(first_row(search.points, b))),
        asked(uniform<uint32_t>(search.queries.length(b))),
        size(uniform<uint32_t>(search.points.length(b))),
        k(uniform<int>(min<int64_t>(search.k, size))) {}

  __device__ Query<T> query(uint32_t q) const {
    return {b, first_query + q, q < asked ? load_point(queries + 3 * uint64_t{q}, 0) : Vec3<T>{},
            q < asked};
  }
};

// Leaves exactly the neighbours, in the wanted order.
template <Wanted kWanted, bool kListedByIndex, class T>
__device__ void finish(Nearest<T>& best) {
  constexpr bool kByIndex = kWanted != Wanted::kNearestByDistance;
  Candidates<T>& found = best.found;
  // Sorting costs by the warpful, and drops a few more for nothing.
  const int slack = kByIndex ? 0 : -best.k & (kWarp - 1);
  if (found.size > (kByIndex ? best.k : max(best.k + slack, 2 * kWarp)))
    found.select(best.k, slack);
  if (!kByIndex || !kListedByIndex) found.template sort<kByIndex>();
  found.size = min(found.size, best.k);
  warp_sync();
}

template <class Writer>
__global__ __launch_bounds__(kScanWarps* kWarp, 2) void search_staged(Search<float> search,
                                                                      int rows_a_block,
                                                                      Writer write) {
  constexpr bool kByIndex = Writer::kWanted != Wanted::kNearestByDistance;
  constexpr uint32_t kCapacity = StagedCloud::kCapacity, kChunk = StagedCloud::kChunk;
  __shared__ StagedCloud cloud;
  __shared__ SharedList<float> lists[kScanWarps];
  const int warp = uniform(warp_id());
  const auto search_cloud = [&](int64_t b, uint32_t begin, uint32_t end) {
    const CloudSearch<float> own(search, b);
    const bool fits = own.size <= kCapacity;
    if (fits) cloud.load(own.points, 0, own.size);
    // A larger cloud is copied again for each round of queries, so idle warps stay to help.
    const uint32_t rounds_end = fits ? end : end + warp;
    for (uint32_t q = begin + warp; q < rounds_end; q += kScanWarps) {
      const Query<float> query = own.query(q);
      SharedList<float>& list = lists[warp];
      Nearest<float> best{
          {list.keys, list.indices}, own.k, kListRoom, Entry<float>::after(kNanKey<float>)};
      bool is_staged = fits;  // all that is listed
      for (uint32_t first = 0; first < own.size; first += kChunk) {
        if (!fits && first % kCapacity == 0) cloud.load(own.points, first, own.size);
        if (q >= end || !query.is_real) continue;
        if (best.found.size >= best.cut_at) best.cut();
        const uint32_t count = min(own.size - first, kChunk);
        if (is_finite(query.point) &&
            StagedChunk(cloud, first, count, query.point).template add_nearest<kByIndex>(best))
          continue;
        is_staged = false;
        scan_points(own.points, first, first + count, query.point, ByDistance<float>{},
                    [&](Entry<float> entry) { best.offer(entry); });
      }
      if (q >= end) break;
      finish<Writer::kWanted, true>(best);
      write(query, best.found,
            [&](uint32_t i) { return is_staged ? cloud.point(i) : load_point(own.points, i); });
      warp_sync();
    }
  };
  for_each_cloud_of_block(search.batch, search.queries, blockIdx.x, rows_a_block, search_cloud);
}

// The warps' lists where k is too large for shared memory.
template <class T>
struct LongLists {
  Key<T>* keys;
  uint32_t* indices;
  int64_t room;
};

// The kernel for large float clouds, and with kGeneral for all else: it can do without a tree, and
// have long lists. `order` is a tree of the queries, or has no points. In its order a warp's
// queries are close together, so they share tiles, and each one's neighbours give the next a bound.
template <class T, bool kGeneral, class Writer>
__global__ __launch_bounds__(kTreeSearchWarps* kWarp, kGeneral ? 4 : 8) void search_streaming(
    Search<T> search, Tree<T> tree, Tree<T> order, LongLists<T> long_lists, int rows_a_block,
    Writer write) {
  __shared__ SharedList<T> lists[kTreeSearchWarps];
  __shared__ typename CloudTree<T>::Path paths[kTreeSearchWarps];
  const int warp = uniform(warp_id());
  Candidates<T> empty{lists[warp].keys, lists[warp].indices};
  int room = kListRoom;
  if (kGeneral && long_lists.keys) {
    room = long_lists.room;
    const int64_t start = (int64_t{blockIdx.x} * kTreeSearchWarps + warp) * room;
    empty = {long_lists.keys + start, long_lists.indices + start};
  }
  const bool has_tree = !kGeneral || tree.points;
  const auto search_cloud = [&](int64_t b, uint32_t begin, uint32_t end) {
    const CloudSearch<T> own(search, b);
    const CloudTree<T> boxes = tree.of(b);
    const auto top = boxes.top();
    const IndexedPoint<T>* sorted = order.points ? order.of(b).points : nullptr;
    const uint32_t count = uniform<uint32_t>(order.points ? order.cloud.length(b) : 0);
    const uint32_t in_order = count <= span_of(search.queries, b) ? count : 0;
    const uint32_t run = (end - begin + kTreeSearchWarps - 1) / kTreeSearchWarps;
    int known = 0;  // of the last query's neighbours
    for (uint32_t q = begin + warp * run; q < min(begin + (warp + 1) * run, end); ++q) {
      const Query<T> query = own.query(q < in_order ? sorted[q].index : q);
      Nearest<T> best{empty, own.k, room, Entry<T>::after(kNanKey<T>)};
      const auto point_of = [&](uint32_t i) { return load_point(own.points, i); };
      const auto offer = [&](Entry<T> entry) { best.offer(entry); };
      if (query.is_real && own.k > 0) {
        if (known == own.k && q < in_order) {
          Key<T> farthest = 0;
#pragma unroll 1
          for (int first = 0; first < known; first += kWarp) {
            const Vec3<T> p = point_of(empty.indices[min(first + lane_id(), known - 1)]);
            farthest = max(farthest, distance_key(squared_distance(p, query.point)));
          }
          best.start_within(farthest);
          warp_sync();
        }
        if (has_tree)
          boxes.search(top, query.point, ByDistance<T>{}, best.bound, paths[warp], offer);
        else
          scan_points(own.points, 0, own.size, query.point, ByDistance<T>{}, offer);
      }
      finish<Writer::kWanted, false>(best);
      known = best.found.size;
      write(query, best.found, point_of);
      warp_sync();
    }
  };
  const int64_t rows = rows_of(search.queries, search.batch);
  for (int64_t block = blockIdx.x; block * rows_a_block < rows; block += gridDim.x)
    for_each_cloud_of_block(search.batch, search.queries, block, rows_a_block, search_cloud);
}

constexpr int kLargestWithoutTree = StagedCloud::kCapacity;

// The times are in microseconds, from the estimates for an H100.
inline bool tree_pays(const Context& context, int64_t queries, int64_t points, int64_t batch,
                      bool is_staged) {
  const double size = double(points) / batch, slowness = slowness_of(context);
  // A few queries take as long as enough to fill the card.
  const double scan = size * max(queries * slowness, 2500.0) * (is_staged ? 8.5e-7 : 5e-6);
  const double search = kTreeMicroseconds + slowness * (2e-4 * points + 2.2e-3 * queries);
  return size > kLargestWithoutTree && scan > search;
}

template <class T, class Writer>
void search_neighbors(const Context& context, const Search<T>& search, Writer write) {
  const int64_t batch = search.batch, rows = rows_of(search.queries, batch);
  if (rows == 0) return;
  if (search.k > 1 << 30) throw std::length_error("riconv_ext: on a GPU, k is at most 2^30");
  const int64_t k = min(search.k, search.points.size), processors = multiprocessors(context);
  const bool is_usual = sizeof(T) == 4 && k <= kMostInSharedList;
  const bool has_tree = tree_pays(context, rows, rows_of(search.points, batch), batch, is_usual);
  Tree<T> tree{batch, search.points}, order{};
  if (has_tree) {
    tree = Tree<T>::in_scratch(context, batch, search.points);
    const bool is_own = search.queries.xyz == search.points.xyz;
    const bool sorts = !is_own && search.queries.size * k >= 2 * search.points.size;
    if (is_own) order = tree;
    if (sorts) order = Tree<T>::in_scratch(context, batch, search.queries);
    Tree<T>::fill(context, tree, sorts ? &order : nullptr);
  }

  // A run of queries for each warp that the card holds, but short ones, which even out the end.
  const int each = kTreeSearchWarps * min<int64_t>(ceil_div(rows, 32 * processors), 8);
  int64_t blocks = ceil_div(rows, each);
  if constexpr (sizeof(T) == 4) {
    if (is_usual && has_tree)
      return launch(context, search_streaming<T, false, Writer>, blocks, kTreeSearchWarps * kWarp,
                    search, tree, order, LongLists<T>{}, each, write);
    if (is_usual) {
      // One wave of blocks, so that each one's copy of a cloud serves many queries.
      const int share = min<int64_t>(round_up(ceil_div(rows, 2 * processors), kScanWarps), 256);
      return launch(context, search_staged<Writer>, ceil_div(rows, share), kScanWarps * kWarp,
                    search, share, write);
    }
  }
  LongLists<T> lists{};
  if (k > kMostInSharedList) {
    lists.room = Nearest<T>::room_for(k);
    blocks = clamp((1 << 23) / (lists.room * kTreeSearchWarps), 1, min(blocks, 8 * processors));
    lists.keys = context.scratch<Key<T>>(blocks * kTreeSearchWarps * lists.room);
    lists.indices = context.scratch<uint32_t>(blocks * kTreeSearchWarps * lists.room);
  }
  launch(context, search_streaming<T, true, Writer>, blocks, kTreeSearchWarps * kWarp, search, tree,
         order, lists, each, write);
}

}  // namespace rx
