// The k nearest in 3D, for knn, group, normals and the Chamfer distance: picks a method for each
// cloud, and shares the queries among threads.
#pragma once

#include "cpu/clouds.h"
#include "cpu/search_by_descent.h"
#include "cpu/search_by_minima.h"
#include "cpu/search_by_packet.h"
#include "cpu/search_by_radius.h"
#include "cpu/search_by_scan.h"
#include "cpu/search_for_holes.h"
#include "kernels/cloud.h"

namespace rx {

// The largest k for which a Packet is the faster, through a Tree and without one.
constexpr int kMostInPackets = 20, kMostInBlindPackets = 5;

// Whether the queries lie so far apart that those of a Packet would have few leaves in common.
inline bool are_sparse(int64_t queries, int64_t points, int64_t k) {
  return 28 * queries < points * std::sqrt(k);
}

template <class T>
bool minima_pay(int64_t queries, int64_t points, int64_t k) {
  return k <= kLanes<T> && queries >= 16 && points >= 256 && points <= 8192;
}

template <class T>
bool tree_pays(int64_t queries, int64_t points, int64_t k, bool in_itself) {
  constexpr int W = kLanes<T>;
  if (minima_pay<T>(queries, points, k)) {
    if (in_itself && 4 * k <= 3 * W) return true;  // one tree serves both, and packets are tight
    // In nanoseconds: what a query saves, against the building.
    const int64_t saved = points / W + 12 + 10 * k * ceil_div(points, 4 * W * W) - 13 * k;
    return queries * saved > points * (18 + k);
  }
  // A tree costs about 64 scans to build, and then a query as much as scanning `even` points.
  const int64_t even = (k <= kMostInPackets ? 64 : 512) + 24 * k;
  return queries * (points - even) > 64 * points;
}

// Calls use(a searcher that takes one query at a time).
template <class T, class Use>
void with_searcher(const Tree<T>& tree, const T* xyz, int64_t k, Use use) {
  if constexpr (std::is_same_v<T, float>)
    if (k <= min(kMostInPackets, DescentSearcher::kMost)) return use(DescentSearcher(tree, k));
  use(RadiusSearcher<T>(tree, xyz, k));
}

// Calls make_writer()(query, neighbours) for each point of `queries`, with a writer to each range.
template <class T, class MakeWriter>
void search_tree(const Tree<T>& tree, const T* xyz, const Tree<T>& queries, const T* query_xyz,
                 int64_t k, int threads, MakeWriter make_writer) {
  const auto leaves = queries.leaves();
  parallel_ranges(threads, leaves.size(), 2, [&](int64_t begin, int64_t end) {
    auto write = make_writer();
    HoleSearcher<T> holes(xyz, tree.size(), k);
    const auto for_each_run = [&](auto answer) {
      for (int64_t l = begin; l < end; ++l)
        visit_queries(queries, leaves[l], answer,
                      [&](int64_t q) { write(q, holes(load_point(query_xyz, q))); });
    };
    if (k <= kMostInPackets && !are_sparse(queries.size(), tree.size(), k)) {
      PacketSearcher<T> packets(tree, k);
      return for_each_run([&](const QueryRun<T>& run) { packets(run, write); });
    }
    with_searcher(tree, xyz, k, [&](auto nearest) {
      for_each_run([&](const QueryRun<T>& run) {
        for (int i = 0; i < run.size; ++i) write(run.indices[i], nearest(run.points.point(i)));
      });
    });
  });
}

// The same for a few sparse queries, which gain nothing from a tree of their own.
template <class T, class MakeWriter>
void search_tree_in_order(const Tree<T>& tree, const T* xyz, const T* queries, int64_t count,
                          int64_t k, int threads, MakeWriter make_writer) {
  parallel_ranges(threads, count, max<int64_t>(count / threads, 8),
                  [&](int64_t begin, int64_t end) {
                    auto write = make_writer();
                    HoleSearcher<T> holes(xyz, tree.size(), k);
                    with_searcher(tree, xyz, k, [&](auto nearest) {
                      for (int64_t q = begin; q < end; ++q) {
                        const Vec3<T> query = load_point(queries, q);
                        write(q, is_finite(query) ? nearest(query) : holes(query));
                      }
                    });
                  });
}

// The same for cloud b's first `count` queries, each of which looks at every point.
template <class T, class MakeWriter>
void search_all(const Search<T>& search, int64_t b, int64_t count, int64_t k, int threads,
                MakeWriter make_writer) {
  const int64_t size = search.points.length(b), grain = 32768 / (size + 32 * k);
  const T* const queries = search.queries.of(b);
  const T* const xyz = search.points.of(b);
  constexpr int64_t W = kLanes<T>, kRun = Packet<T>::kMostOffered;
  const bool in_packets = k <= kMostInBlindPackets && count >= 2 * W && size < 256;
  if (minima_pay<T>(count, size, k)) {
    // Dealing the cloud again costs less than fetching it from another core.
    const int64_t part = clamp(count / threads, 48, 1024);
    return parallel_ranges(threads, count, part, [&](int64_t begin, int64_t end) {
      const DealtCloud<T> dealt(search.points, b);
      auto write = make_writer();
      HoleSearcher<T> holes(xyz, size, k);
      MinimaSearcher<T>(dealt, k).answer(queries, begin, end,
                                         [&](int64_t q, Vec3<T> query, auto nearest) {
                                           write(q, is_finite(query) ? nearest() : holes(query));
                                         });
    });
  }
  const Columns<T> points(search.points, b, ScanSearcher<T>::kStep, not_a_number<T>());
  if (!in_packets)
    return parallel_ranges(threads, count, grain, [&](int64_t begin, int64_t end) {
      ScanSearcher<T> nearest(points, size, k);
      auto write = make_writer();
      HoleSearcher<T> holes(xyz, size, k);
      for (int64_t q = begin; q < end; ++q) {
        const Vec3<T> query = load_point(queries, q);
        write(q, is_finite(query) ? nearest(query) : holes(query));
      }
    });
  parallel_ranges(threads, ceil_div(count, W), grain / W, [&](int64_t begin, int64_t end) {
    Packet<T> packet(k);
    auto write = make_writer();
    const auto offer_all = [&] {
      for (int64_t first = 0; first < size; first += kRun)
        packet.offer(points.view().from(first), min(kRun, size - first),
                     [=](int i) { return first + i; });
    };
    packet.answer(
        begin * W, min(end * W, count), [&](int64_t q) { return load_point(queries, q); },
        offer_all, write);
  });
}

// Calls make_writer()(b, query, neighbours) for every query, padded ones too, from many threads.
// The neighbours are Candidates, nearest first and numbered within their cloud, and the writer may
// reorder them.
template <class T, class MakeWriter>
void search_neighbors(const Context& context, const Search<T>& search, MakeWriter make_writer) {
  const Int<T> limit = search.limit();
  for_each_cloud(context, search.batch, search.queries, search.points, [&](int64_t b, int threads) {
    const int64_t size = search.points.length(b), k = min(search.k, size);
    const int64_t queries = size ? search.queries.length(b) : 0;
    const auto make_own_writer = [&] {
      return [b, limit, write = make_writer()](int64_t q, Candidates<Int<T>>& found) mutable {
        found.cut_at(limit);
        write(b, q, found);
      };
    };
    const char* const stored = stored_tree(search.trees, search.points, b);
    const bool in_itself = queries == size && search.queries.of(b) == search.points.of(b);
    const bool has_tree = stored && queries > 0 && size > 2048 + 24 * k;
    if (has_tree && queries <= 512 && are_sparse(queries, size, k)) {
      search_tree_in_order(Tree<T>(stored, size), search.points.of(b), search.queries.of(b),
                           queries, k, threads, make_own_writer);
    } else if (has_tree || (queries > 0 && tree_pays<T>(queries, size, k, in_itself))) {
      const TreePair<T> trees(search.points, search.queries, b, threads, stored);
      search_tree(trees[0], search.points.of(b), trees[1], search.queries.of(b), k, threads,
                  make_own_writer);
    } else if (queries > 0) {
      search_all(search, b, queries, k, threads, make_own_writer);
    }
    if (queries == search.queries.span(b)) return;
    auto write = make_writer();
    Candidates<Int<T>> none(0);
    for (int64_t q = queries; q < search.queries.span(b); ++q) write(b, q, none);
  });
}

}  // namespace rx
