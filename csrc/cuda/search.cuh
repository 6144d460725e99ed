// Neighbour search in three dimensions: a warp a query, handing its neighbours to a Writer.
//
// A small float cloud is scanned in shared memory. A large one is searched through the Tree, which
// offers only the tiles that can matter. Either way the warp gathers a little more than it needs,
// and then selects.
//
// A Writer has `static constexpr Wanted kWanted`, and is called on a whole warp for every query,
// padded ones too, as write(query, found, point_of). `found` are the Candidates, whose keys it may
// change, and point_of(index) is the quickest way to one's coordinates.
#pragma once

#include <utility>

#include "cuda/gatherers.cuh"
#include "kernels/cloud.h"

namespace rx {

template <class T>
struct Query {
  int64_t b, row;  // the row counts through the batch
  Vec3<T> point;
  bool is_real;
  uint32_t base;  // what results add to an index in its cloud
};

constexpr int kScanWarps = 16, kTreeSearchWarps = 4, kListRoom = 160, kMostScanRows = 128;

template <class T>
struct alignas(16) SharedList {
  Key<T> keys[kListRoom];
  uint32_t indices[kListRoom];
};

// The queries from `begin` to `end` of one cloud, and the points that they search.
template <class T>
struct CloudSearch {
  int64_t b, first_query;
  const T *queries, *points;
  uint32_t begin, end, span, asked, size, base;
  int k;

  __device__ Query<T> query(uint32_t q) const {
    const Vec3<T> point = q < asked ? load_point(queries + 3 * uint64_t{q}, 0) : Vec3<T>{};
    return {b, first_query + q, point, q < asked, base};
  }
};

// A Search as the kernels take it. Each block has as many rows, whatever clouds they are in.
template <class T>
struct SearchJob {
  int64_t batch;
  Cloud<T> queries, points;
  int k;  // 0 where the radius admits nothing
  Key<T> limit;
  int rows_a_block;

  // Calls body(CloudSearch) on the whole block for each cloud that has some of its rows.
  template <class Body>
  __device__ void for_each_cloud(int64_t block, Body body) const {
    const int64_t first = block * rows_a_block;
    const int64_t last = min(first + rows_a_block, queries.rows(batch));
    for (int64_t b = queries.cloud_of(first, batch); b < batch; ++b) {
      // One branch, so that a padded batch pays nothing for ptr.
      const CloudSearch<T> own = queries.ptr
                                     ? part_of(queries, points, b, first, last)
                                     : part_of(padded(queries), padded(points), b, first, last);
      if (own.begin < own.end) body(own);
      if (own.first_query + own.span >= last) return;
    }
  }

  __device__ void require_sound_clouds() const {
    if (!queries.ptr) return;
    for (int64_t b = thread_number(); b < batch; b += int64_t{gridDim.x} * blockDim.x) {
      require_sound(queries, b, batch);
      require_sound(points, b, batch);
    }
  }

  static __device__ Cloud<T> padded(const Cloud<T>& cloud) {
    return {cloud.xyz, cloud.lengths, cloud.size};
  }
  __device__ CloudSearch<T> part_of(const Cloud<T>& asking, const Cloud<T>& searched, int64_t b,
                                    int64_t first, int64_t last) const {
    const int64_t start = asking.first(b);
    const uint32_t span = asking.span(b), size = searched.length(b);
    return {b,
            start,
            asking.of(b),
            searched.of(b),
            uint32_t(max<int64_t>(first - start, 0)),
            uint32_t(clamp(last - start, 0, span)),
            span,
            uint32_t(asking.length(b)),
            size,
            uint32_t(searched.base(b)),
            int(min<uint32_t>(k, size))};
  }
};

// The work of a block of kWarps warps.
template <int kWarps, class Writer>
__device__ void search_staged_rows(const SearchJob<float>& job, const Writer& write) {
  using Best = Gatherer<float, Writer::kWanted>;
  constexpr uint32_t kCapacity = StagedCloud::kCapacity, kChunk = StagedCloud::kChunk;
  static_assert(kMostScanRows % kWarps == 0);
  __shared__ StagedCloud cloud;
  __shared__ SharedList<float> lists[kWarps];
  struct alignas(16) StagedQuery {
    Vec3<float> point;
    int is_plain;  // real and finite, with points to find
  };
  __shared__ StagedQuery queries[kMostScanRows];
  const int warp = uniform(warp_id());
  const auto search_cloud = [&](const CloudSearch<float>& own) {
    const uint32_t begin = own.begin, end = own.end;
    const uint32_t size = own.k > 0 ? own.size : 0;
    const bool fits = size <= kCapacity;
    const uint32_t q = begin + threadIdx.x;
    const Vec3<float> asker = own.query(min(q, end - 1)).point;
    __syncthreads();
    cloud.load(own.points, 0, size);
    if (threadIdx.x < kMostScanRows)
      queries[threadIdx.x] = {asker, q < min(end, own.asked) && size > 0 && is_finite(asker)};
    __syncthreads();
    const auto reload = [&](uint32_t first) {
      __syncthreads();
      cloud.load(own.points, first, size);
      __syncthreads();
    };
    // A larger cloud is copied again for each round of queries, so idle warps stay to help.
    const uint32_t count = end - begin, rounds_end = uniform(fits ? count : count + warp);
    const uint32_t real = uniform(min(max(own.asked, begin), end) - begin);
    const int64_t first_row = own.first_query + begin;
    for (uint32_t i = warp; i < rounds_end; i += kWarps) {
      const Vec3<float> point = queries[i].point;
      Best best({lists[warp].keys, lists[warp].indices}, own.k, kListRoom, job.limit);
      const bool is_plain = queries[i].is_plain;
      bool is_staged = fits;  // all that is listed
      // The first part is apart from the loop, since it is usually all, and far simpler.
      bool is_done = is_plain && best.template take<true>({cloud, 0, min(size, kChunk), point});
      for (uint32_t first = 0; !is_done || size > kChunk;) {
        // What is left are ties, and distances that are not finite, which no ball holds.
        if constexpr (Best::kIsNearest) {
          if (!is_done && i < real) {
            is_staged = false;
            scan_points(own.points, first, min(first + kChunk, size), point, best.ranking(),
                        [&](Entry<float> entry) { best.offer(entry); });
          }
        }
        first += kChunk;
        if (first >= size) break;
        if (first % kCapacity == 0) reload(first);
        is_done = is_plain && best.wants_later() &&
                  best.template take<false>({cloud, first, min(size - first, kChunk), point});
      }
      if (!fits) {
        if (i - warp + kWarps < count) reload(0);
        if (i >= count) break;
      }
      const Query<float> query{own.b, first_row + i, point, i < real, own.base};
      best.template finish<true>();
      write(query, best.found,
            [&](uint32_t i) { return is_staged ? cloud.point(i) : load_point(own.points, i); });
      warp_sync();
    }
  };
  job.for_each_cloud(blockIdx.x, search_cloud);
  job.require_sound_clouds();
}

template <class Writer>
__global__ __launch_bounds__(kScanWarps* kWarp, 2) void search_staged(SearchJob<float> job,
                                                                      Writer write) {
  search_staged_rows<kScanWarps>(job, write);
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
    SearchJob<T> job, Tree<T> tree, Tree<T> order, LongLists<T> long_lists, Writer write) {
  using Best = Gatherer<T, Writer::kWanted>;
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
  const auto search_cloud = [&](const CloudSearch<T>& own) {
    const int64_t b = own.b;
    const uint32_t begin = own.begin, end = own.end;
    const CloudTree<T> boxes = tree.of(b);
    const auto top = boxes.top();
    const IndexedPoint<T>* sorted = order.points ? order.of(b).points : nullptr;
    const uint32_t count = uniform<uint32_t>(order.points ? order.cloud.length(b) : 0);
    const uint32_t in_order = count <= own.span ? count : 0;
    const uint32_t run = (end - begin + kTreeSearchWarps - 1) / kTreeSearchWarps;
    // A tree may come from the caller, so its indices are clamped.
    const auto point_of = [&](uint32_t i) { return load_point(own.points, min(i, own.size - 1)); };
    int known = 0;  // of the last query's neighbours
    for (uint32_t q = begin + warp * run; q < min(begin + (warp + 1) * run, end); ++q) {
      const Query<T> query = own.query(q < in_order ? min(sorted[q].index, in_order - 1) : q);
      Best best(empty, own.k, room, job.limit);
      const auto offer = [&](Entry<T> entry) { best.offer(entry); };
      if (query.is_real && own.k > 0) {
        if constexpr (Best::kIsNearest)
          if (known == own.k && q < in_order) best.start_from_last_list(query.point, point_of);
        if (has_tree)
          boxes.search(top, query.point, best.ranking(), best.bound, paths[warp], offer);
        for (uint32_t first = 0; !has_tree && first < own.size && best.wants_later(); first += 256)
          scan_points(own.points, first, min(first + 256, own.size), query.point, best.ranking(),
                      offer);
      }
      best.template finish<false>();
      known = best.found.size;
      write(query, best.found, point_of);
      warp_sync();
    }
  };
  const int64_t rows = job.queries.rows(job.batch);
  for (int64_t block = blockIdx.x; block * job.rows_a_block < rows; block += gridDim.x)
    job.for_each_cloud(block, search_cloud);
  job.require_sound_clouds();
}

// A packed batch goes by its clouds' mean size, since the host knows no more.
template <class T>
bool can_use_tree(int64_t batch, const Cloud<T>& points) {
  return points.rows(batch) > StagedCloud::kCapacity * batch;
}

// The trees of the points and of the queries. One that would not pay has no points.
template <class T>
std::pair<Tree<T>, Tree<T>> trees_for(const Context& context, const Search<T>& search,
                                      bool can_stage, bool takes_bounds) {
  const int64_t batch = search.batch;
  Tree<T> tree{batch, search.points}, order{};
  if (!can_use_tree(batch, search.points)) return {tree, order};
  // The times are in microseconds, from the estimates for an H100.
  const double queries = search.queries.rows(batch), points = search.points.rows(batch);
  const double slowness = slowness_of(context);
  const double build = search.trees ? 0 : kTreeMicroseconds + slowness * 2e-4 * points;
  // A few queries take as long to scan for as enough to fill the card.
  const double scan =
      points / batch * max(queries * slowness, 2500.0) * (can_stage ? 8.5e-7 : 5e-6);
  if (scan < build + slowness * 2e-3 * queries) return {tree, order};

  const bool is_own = search.queries.xyz == search.points.xyz;
  const bool sorts = !is_own && takes_bounds && queries * search.k >= 2 * points &&
                     (!search.trees || slowness * 8e-4 * queries > kTreeMicroseconds);
  if (sorts) order = Tree<T>::in_scratch(context, batch, search.queries);
  if (search.trees) {
    tree = Tree<T>::in(const_cast<char*>(search.trees), batch, search.points);
    if (sorts) Tree<T>::fill(context, order);
  } else {
    tree = Tree<T>::in_scratch(context, batch, search.points);
    Tree<T>::fill(context, tree, sorts ? &order : nullptr);
  }
  return {tree, is_own ? tree : order};
}

template <class T>
SearchJob<T> job_of(const Search<T>& search) {
  const int k = search.limit() > 0 ? min(search.k, search.points.size) : 0;
  return {search.batch, search.queries, search.points, k, search.limit()};
}

// One wave of blocks, so that each one's copy of a cloud serves many queries.
inline int staged_rows_a_block(const Context& context, int64_t rows, int warps) {
  return min<int64_t>(round_up(ceil_div(rows, 2 * multiprocessors(context)), warps), kMostScanRows);
}

template <class T, class Writer>
void search_neighbors(const Context& context, const Search<T>& search, Writer write) {
  constexpr bool kIsNearest = Gatherer<T, Writer::kWanted>::kIsNearest;
  constexpr bool kLists = Writer::kWanted != Wanted::kCountInBall;
  const int64_t rows = search.queries.rows(search.batch), processors = multiprocessors(context);
  if (rows == 0) return;
  if (search.k > 1 << 30) throw std::length_error("riconv_ext: on a GPU, k is at most 2^30");
  SearchJob<T> job = job_of(search);
  const int k = job.k;
  const bool is_short = !kLists || Nearest<T>::fits(k, kListRoom);
  const bool can_stage = sizeof(T) == 4 && (is_short || (!kIsNearest && k <= kListRoom));
  const auto [tree, order] = trees_for(context, search, can_stage, kIsNearest);

  if constexpr (sizeof(T) == 4) {
    if (can_stage && !tree.points) {
      job.rows_a_block = staged_rows_a_block(context, rows, kScanWarps);
      return launch(context, search_staged<Writer>, ceil_div(rows, job.rows_a_block),
                    kScanWarps * kWarp, job, write);
    }
  }
  // A run of queries for each warp that the card holds, but short ones, which even out the end.
  job.rows_a_block = kTreeSearchWarps * min<int64_t>(ceil_div(rows, 32 * processors), 8);
  int64_t blocks = ceil_div(rows, job.rows_a_block);
  LongLists<T> lists{};
  const auto run = [&, tree = tree, order = order](auto kernel) {
    launch(context, kernel, blocks, kTreeSearchWarps * kWarp, job, tree, order, lists, write);
  };
  if (!is_short) {
    lists.room = Nearest<T>::room_for(k);
    blocks = clamp((1 << 23) / (lists.room * kTreeSearchWarps), 1, min(blocks, 8 * processors));
    lists.keys = context.scratch<Key<T>>(blocks * kTreeSearchWarps * lists.room);
    lists.indices = context.scratch<uint32_t>(blocks * kTreeSearchWarps * lists.room);
  }
  if constexpr (sizeof(T) == 4)
    if (is_short) return run(search_streaming<T, false, Writer>);
  if constexpr (sizeof(T) == 8 || kLists) run(search_streaming<T, true, Writer>);
}

}  // namespace rx
