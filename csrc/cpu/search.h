// Neighbour search, for knn, group and the Chamfer distance: picks a method for each cloud, and
// shares the queries among threads. Through a Tree, the queries go in the order of their own, so
// that consecutive ones need the same leaves.
#pragma once

#include <optional>

#include "cpu/parallel.h"
#include "cpu/search_by_packet.h"
#include "cpu/search_by_radius.h"
#include "cpu/search_by_scan.h"
#include "kernels.h"

namespace rx {

// The largest k for which a Packet is the faster, through a Tree and without one.
constexpr int kMostInPackets = 20, kMostInBlindPackets = 5;

// The trees of two clouds, or of one that is both.
template <class T>
class TreePair {
 public:
  TreePair(const Cloud<T>& first, const Cloud<T>& second, int64_t b, int threads) {
    const int64_t sizes[2] = {first.length(b), second.length(b)};
    const bool same = first.of(b) == second.of(b) && sizes[0] == sizes[1];
    // The top of a tree is one thread's work, so like or small trees are built side by side.
    const auto [least, most] = std::minmax(sizes[0], sizes[1]);
    const bool apart =
        threads > 1 && (most < Tree<T>::kLeastToShare || (threads == 2 && most < 2 * least));
    parallel_for(apart ? threads : 1, same ? 1 : 2, [&](int64_t side) {
      trees_[side].emplace(side ? second : first, b, apart && !same ? 1 : threads);
    });
  }
  const Tree<T>& operator[](int side) const { return trees_[side] ? *trees_[side] : *trees_[0]; }

 private:
  std::optional<Tree<T>> trees_[2];
};

// Calls make_writer()(query, neighbours) for each point of `queries`, with a writer to each range.
template <class T, class MakeWriter>
void search_tree(const Tree<T>& tree, const T* xyz, const Tree<T>& queries, int64_t k, int threads,
                 MakeWriter make_writer) {
  const auto leaves = queries.leaves();
  parallel_ranges(threads, leaves.size(), 2, [&](int64_t begin, int64_t end) {
    auto write = make_writer();
    const auto ask = [&](auto searcher) {
      for (int64_t l = begin; l < end; ++l) searcher(queries, leaves[l], write);
    };
    if (k <= kMostInPackets)
      ask(PacketSearcher<T>(tree, k));
    else
      ask(RadiusSearcher<T>(tree, xyz, k));
  });
}

// The same for cloud b's first `count` queries, each of which looks at every point.
template <class T, class MakeWriter>
void search_all(const Search<T>& search, int64_t b, int64_t count, int64_t k, int threads,
                MakeWriter make_writer) {
  const int64_t size = search.points.length(b), grain = 32768 / (size + 32 * k);
  const Columns<T> points(search.points, b, ScanSearcher<T>::kStep, not_a_number<T>());
  constexpr int64_t W = kLanes<T>, kRun = Packet<T>::kMostOffered;
  if (k > kMostInBlindPackets || count < 2 * W)
    return parallel_ranges(threads, count, grain, [&](int64_t begin, int64_t end) {
      ScanSearcher<T> nearest(points, size, k);
      auto write = make_writer();
      for (int64_t q = begin; q < end; ++q) write(q, nearest(search.queries.point(b, q)));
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
        begin * W, min(end * W, count), [&](int64_t q) { return search.queries.point(b, q); },
        offer_all, write);
  });
}

// A tree costs about 64 scans to build, and then a query costs as much as scanning `even` points.
RX_HOST_DEVICE bool tree_pays(int64_t queries, int64_t points, int64_t k) {
  const int64_t even = (k <= kMostInPackets ? 64 : 512) + 24 * k;
  return queries * (points - even) > 64 * points;
}

// Calls make_writer()(b, query, neighbours) for every query, padded ones too, from many threads.
// The neighbours are Candidates, nearest first, and the writer may reorder them.
template <class T, class MakeWriter>
void search_neighbors(const Context& context, const Search<T>& search, MakeWriter make_writer) {
  parallel_clouds(context.threads, search.batch, [&](int64_t b, int threads) {
    const int64_t size = search.points.length(b), k = min(search.k, size);
    const int64_t queries = size ? search.queries.length(b) : 0;
    const auto make_own_writer = [&] {
      return [b, write = make_writer()](int64_t q, Candidates<Int<T>>& found) mutable {
        write(b, q, found);
      };
    };
    if (tree_pays(queries, size, k)) {
      const TreePair<T> trees(search.points, search.queries, b, threads);
      search_tree(trees[0], search.points.of(b), trees[1], k, threads, make_own_writer);
    } else if (queries > 0) {
      search_all(search, b, queries, k, threads, make_own_writer);
    }
    if (queries == search.queries.size) return;
    auto write = make_writer();
    Candidates<Int<T>> none(0);
    for (int64_t q = queries; q < search.queries.size; ++q) write(b, q, none);
  });
}

}  // namespace rx
