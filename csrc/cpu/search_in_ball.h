// The points within a radius, in index order. A small cloud is in that order already, so a query
// scans it until it has enough. In a large one, a run of nearby queries gathers from the Tree the
// points near any of them and sorts those once, and each query then scans them in the same way.
//
// A Sink takes the results. For a query q that has `found` so far:
//   wanted(q): the most that it takes;  kOrdered: whether their order matters;
//   take(q, found, query, points): scans some OrderedPoints, and returns the new `found`;
//   take(q, found, candidates): the same for Candidates that are known to be within the radius;
//   finish(q, found).
#pragma once

#include <numeric>

#include "cpu/candidates.h"
#include "cpu/clouds.h"
#include "cpu/query_runs.h"
#include "cpu/search_by_product.h"

namespace rx {

// Followed by NaN up to a whole step.
template <class T>
struct OrderedPoints {
  static constexpr int kStep = 2 * kLanes<T>;

  typename Columns<T>::View points;
  const Int<T>* indices;
  int64_t size;
};

template <class T>
class BallSearcher {
 public:
  using I = Int<T>;

  BallSearcher(const Tree<T>& tree, const T* xyz, I limit)
      : tree_(tree), xyz_(xyz), limit_(limit) {}

  template <class Sink>
  void operator()(const QueryRun<T>& run, Sink& sink) {
    Query queries[Tree<T>::kLeaf];
    for (int i = 0; i < run.size; ++i) queries[i] = {run.points.point(i), run.indices[i], 0};
    divide(queries, queries + run.size, sink);
  }

 private:
  struct Query {
    Vec3<T> point;
    int64_t index, found;
  };
  struct Lists {
    explicit Lists(int64_t most)
        : most(most), near(2 * most + Tree<T>::kLeaf), points(2 * most + 64) {}
    int64_t most;
    Candidates<I> near;  // whose keys are the indices too
    Columns<T> points;
  };

  static Box<T> box_of(const Query* begin, const Query* end) {
    Box<T> box{begin->point, begin->point};
    for (const Query* q = begin; q < end; ++q)
      box = {each_min(box.low, q->point), each_max(box.high, q->point)};
    return box;
  }

  // Queries that lie far apart among many points would gather mostly what none of them wants.
  template <class Sink>
  void divide(Query* begin, Query* end, Sink& sink) {
    const Box<T> box = box_of(begin, end);
    const Vec3<T> sides = box.high - box.low;
    const int axis = sides.x > max(sides.y, sides.z) ? 0 : sides.y > sides.z ? 1 : 2;
    const bool wide = sides[axis] * sides[axis] > 9 * bit_cast<T>(limit_);
    if (answer(begin, end, box, wide, sink)) return;
    const T cut = box.low[axis] / 2 + box.high[axis] / 2;
    Query* middle = std::partition(begin, end, [&](const Query& q) { return q.point[axis] < cut; });
    middle = std::clamp(middle, begin + 1, end - 1);
    divide(begin, middle, sink);
    divide(middle, end, sink);
  }

  // Takes the near points in rounds, lowest indices first, so that a crowded ball ends early. With
  // `may_decline`, returns false instead if there are many.
  template <class Sink>
  bool answer(Query* begin, Query* end, Box<T> box, bool may_decline, Sink& sink) {
    int64_t wanted = 0;
    for (const Query* q = begin; q < end; ++q) wanted = max(wanted, sink.wanted(q->index));
    most_ = may_decline ? 32 + 6 * (end - begin) : 128 + 4 * min<int64_t>(wanted, 4096);
    for (floor_ = 0; begin < end; floor_ = ceiling_) {
      if (!lists_ || lists_->most < most_) lists_.emplace(2 * most_);
      Candidates<I>& near = lists_->near;
      near.size = 0;
      ceiling_ = kNoCeiling;
      box_ = {splat(box.low), splat(box.high)};
      if (!gather(tree_.node(0), may_decline)) return false;
      if (Sink::kOrdered) near.partial_sort(near.size);
      const Columns<T>& points = lists_->points;
      for (int64_t j = 0; j < near.size; ++j) points.set(j, load_point(xyz_, near.keys[j]));
      for (int j = 0; j < OrderedPoints<T>::kStep; j += kLanes<T>)
        store(points.axis(0) + near.size + j, splat(not_a_number<T>()));

      const OrderedPoints<T> ordered{points.view(), near.keys.get(), near.size};
      Query* unfinished = begin;
      for (Query* q = begin; q < end; ++q) {
        q->found = sink.take(q->index, q->found, q->point, ordered);
        if (ceiling_ == kNoCeiling || q->found == sink.wanted(q->index))
          sink.finish(q->index, q->found);
        else
          *unfinished++ = *q;
      }
      end = unfinished;
      if (begin < end) box = box_of(begin, end);
      most_ = min(4 * most_, tree_.size());
    }
    return true;
  }

  // Lists the points near box_ with indices from floor_ up to ceiling_, which it lowers to keep the
  // list short.
  bool gather(const typename Tree<T>::Node& node, bool may_decline) {
    constexpr int W = kLanes<T>;
    Candidates<I>& near = lists_->near;
    uint32_t open = 0;
    for (int c = 0; c < Tree<T>::kFan; c += W)
      open |= bits_of(distance_keys<T>(least_distance(node.boxes(c), box_)) < splat(limit_)) << c;
    for (open &= low_bits(node.children); open; open &= open - 1) {
      const int c = __builtin_ctz(open);
      if (node.lowest[c] >= ceiling_) continue;
      if (node.size[c] > Tree<T>::kLeaf) {
        if (!gather(tree_.node(node.first[c]), may_decline)) return false;
        continue;
      }
      const uint32_t real = low_bits(node.size[c]);
      int64_t count = near.size;
      for (int i = 0; i < Tree<T>::kLeaf; i += W) {
        const Vec3<Vec<T>> p = tree_.view().points(node.first[c] + i);
        const Vec<I> index = load(tree_.indices() + node.first[c] + i);
        const Vec<I> key = distance_keys<T>(least_distance({p, p}, box_));
        const uint32_t inside = bits_of(key < splat(limit_)) & bits_of(index >= splat(floor_)) &
                                bits_of(index < splat(ceiling_)) & real >> i;
        store(&near.keys[count], compress_lanes(index, inside));
        store(&near.indices[count], compress_lanes(index, inside));
        count += __builtin_popcount(inside);
      }
      near.size = count;
      if (count < 2 * most_) continue;
      if (may_decline) return false;
      near.partial_sort(most_);
      ceiling_ = near.keys[most_ - 1] + 1;
    }
    return true;
  }

  static constexpr I kNoCeiling = std::numeric_limits<I>::max();

  const Tree<T>& tree_;
  const T* xyz_;
  I limit_, floor_ = 0, ceiling_ = 0;
  int64_t most_ = 0;
  Box<Vec<T>> box_;
  std::optional<Lists> lists_;
};

template <class T, class MakeSink>
void search_balls_by_tree(const Search<T>& search, int64_t b, int threads, MakeSink make_sink) {
  const TreePair<T> trees(search.points, search.queries, b, threads,
                          stored_tree(search.trees, search.points, b));
  const auto leaves = trees[1].leaves();
  parallel_ranges(threads, leaves.size(), 2, [&](int64_t begin, int64_t end) {
    BallSearcher<T> searcher(trees[0], search.points.of(b), search.limit());
    auto sink = make_sink(b);
    for (int64_t l = begin; l < end; ++l)
      visit_queries(
          trees[1], leaves[l], [&](const QueryRun<T>& run) { searcher(run, sink); },
          [&](int64_t q) { sink.finish(q, 0); });
  });
}

template <class T, class MakeSink>
void search_balls_by_scan(const Search<T>& search, int64_t b, int threads, MakeSink make_sink) {
  const int64_t size = search.points.length(b);
  const Columns<T> points(search.points, b, OrderedPoints<T>::kStep, not_a_number<T>());
  const Buffer<Int<T>> indices(size);
  std::iota(indices.get(), indices.get() + size, 0);
  const OrderedPoints<T> ordered{points.view(), indices.get(), size};
  const T* const queries = search.queries.of(b);
  parallel_ranges(threads, search.queries.length(b), 65536 / (size + 256),
                  [&](int64_t begin, int64_t end) {
                    auto sink = make_sink(b);
                    for (int64_t q = begin; q < end; ++q)
                      sink.finish(q, sink.take(q, 0, load_point(queries, q), ordered));
                  });
}

template <class T, class MakeSink>
void search_balls_by_product(const Search<T>& search, int64_t b, int threads, MakeSink make_sink) {
  using Scanner = ProductScanner<T>;
  const Int<T> limit = search.limit();
  scan_by_product(search, b, threads, [&] {
    return [&, sink = make_sink(b), inside = Candidates<Int<T>>(Scanner::kChunk)](
               Scanner& scanner, int64_t first, int count) mutable {
      int64_t found[Scanner::kBlock] = {};
      scanner.scan(search.queries.row(b, first), count, [&](int i) {
        if (found[i] == sink.wanted(first + i)) return;
        inside.size = 0;
        scanner.collect(bit_cast<T>(limit), limit, inside);
        found[i] = sink.take(first + i, found[i], inside);
      });
      for (int i = 0; i < count; ++i) sink.finish(first + i, found[i]);
    };
  });
}

// Gives every query, padded ones too, to a make_sink(b), from many threads. There must be a radius.
template <class T, class MakeSink>
void search_balls(const Context& context, const Search<T>& search, MakeSink make_sink) {
  for_each_cloud(context, search.batch, search.queries, search.points, [&](int64_t b, int threads) {
    const int64_t size = search.points.length(b), count = search.queries.length(b);
    // A tree costs about 150 scans to build, and then a query as much as scanning 500 points.
    const int64_t building = stored_tree(search.trees, search.points, b) ? 0 : 150 * size;
    if (search.points.dimensions > 3)
      search_balls_by_product(search, b, threads, make_sink);
    else if (count * (size - 500) > building)
      search_balls_by_tree(search, b, threads, make_sink);
    else if (count > 0)
      search_balls_by_scan(search, b, threads, make_sink);
    auto sink = make_sink(b);
    for (int64_t q = count; q < search.queries.span(b); ++q) sink.finish(q, 0);
  });
}

}  // namespace rx
