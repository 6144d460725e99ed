// Neighbour search, for knn and group.
//
// Both methods find a radius that admits a little over k points, collect the points inside it
// without a branch, and sort only those. A small cloud is scanned whole, from the first-level
// cache. A large one is searched through its Tree, with the queries in spatial order so that the
// last radius is a good guess and the leaves are cached. The guess affects the time alone, never
// the result.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>

#include "cpu/candidates.h"
#include "cpu/parallel.h"
#include "cpu/tree.h"
#include "kernels.h"

namespace rx {

// How many points a guessed radius should admit.
RX_SHARED double wanted_count(int64_t k) { return k + 1.5 * std::sqrt(double(k)) + 4; }

template <class T>
class ScanSearcher {
 public:
  using I = Int<T>;

  ScanSearcher(const Columns<T>& points, int64_t size, int64_t k)
      : points_(points.view()),
        size_(size),
        k_(k),
        wanted_(wanted_count(k)),
        keys_(size),
        found_(size) {}

  static constexpr int kStep = 4 * kLanes<T>;  // the columns are padded with NaN to a multiple

  Candidates<I>& operator()(Vec3<T> query) {
    constexpr int W = kLanes<T>;
    const auto q = splat(query);
    const auto points = points_;
    const int size = size_, padded = round_up(size, kStep);
    I *const keys = keys_.get(), *const indices = found_.indices.get();
    Vec<I> least[4];
    for (Vec<I>& each : least) each = splat<I>(kNanKey<T>);
    for (int i = 0; i < padded; i += kStep)
      for (int v = 0; v < 4; ++v) {
        const Vec<I> key = distance_keys<T>(squared_distance(points.points(i + v * W), q));
        store(keys + i + v * W, key);
        least[v] = lesser(least[v], key);
      }

    const Vec<I> limit = splat(2 * k_ <= kStep ? kth_of(least) + 1 : choose_limit(padded));
    Vec<I> index = lane_numbers<I>();
    int count = 0;
    for (int i = 0; i < padded; i += kStep)
      for (int j = i; j < i + kStep; j += W, index += W) {
        const uint32_t inside = bits_of(load(keys + j) < limit);
        store(indices + count, partition_lanes(index, inside));
        count += __builtin_popcount(inside);
      }
    count = lesser(count, size);  // padding gets in only when every point does
    I* const found_keys = found_.keys.get();
    for (int i = 0; i < count; ++i) found_keys[i] = keys[indices[i]];
    found_.size = count;
    found_.keep_least(k_);
    return found_;
  }

 private:
  // The k-th least of the lanes' minima: at least k keys are no greater, and seldom many more.
  RX_SHARED I kth_of(const Vec<I> (&minima)[4]) const {
    if (k_ == 1)
      return lane_min(lesser(lesser(minima[0], minima[1]), lesser(minima[2], minima[3])));
    I all[kStep];
    memcpy(all, minima, sizeof all);
    Vec<I> before[4] = {}, kth{};
    for (const I other : all)
      for (int v = 0; v < 4; ++v) before[v] -= splat(other) < minima[v];
    for (int v = 0; v < 4; ++v) kth = greater(kth, minima[v] & (before[v] < splat<I>(k_)));
    return lane_max(kth);
  }

  // A key that at least k keys are below, and if possible not many more.
  I choose_limit(int padded) {
    constexpr I kAll = kNanKey<T> + 1;
    if (size_ <= 1.25 * wanted_) return kAll;
    I low = 0, high = kAll;  // too few keys are below `low`, and enough below `high`
    T guess = guess_;
    for (int round = 0; high - low > 1; ++round) {
      I limit = bit_cast<I>(guess);
      if (round >= 6 || limit <= low || limit >= high) limit = low + (high - low) / 2;
      Vec<I> below[4] = {};
      for (int i = 0; i < padded; i += kStep)
        for (int v = 0; v < 4; ++v)
          below[v] -= load(keys_.get() + i + v * kLanes<T>) < splat(limit);
      const I count = lane_sum(below[0] + below[1] + below[2] + below[3]);
      (count < k_ ? low : high) = limit;
      // On a surface, the count grows as the squared radius.
      guess = bit_cast<T>(limit) * (wanted_ / greater<T>(count, 1));
      if (count >= k_ && count <= 2 * wanted_ - k_) break;
    }
    if (guess > 0 && is_finite(guess)) guess_ = guess;
    return high;
  }

  typename Columns<T>::View points_;
  int64_t size_, k_;
  T wanted_, guess_ = 1;
  Buffer<I> keys_;
  Candidates<I> found_;
};

// The last (key, index) that a search still wants.
template <class T>
struct Bound {
  Int<T> key = kNanKey<T>, index = std::numeric_limits<Int<T>>::max();
};

template <class T>
class TreeSearcher {
 public:
  using I = Int<T>;

  TreeSearcher(const Tree<T>& tree, const T* xyz, int64_t k)
      : tree_(tree),
        xyz_(xyz),
        k_(k),
        most_(2 * k + 32),
        wanted_(1.25 * wanted_count(k)),
        stack_(tree.stack_size()),
        found_(most_ + Tree<T>::kLeaf) {}

  Candidates<I>& operator()(Vec3<T> query) {
    const auto q = splat(query);
    const Bound<T> known = crowded_ ? last_neighbors_bound(query) : Bound<T>{};
    T guess = guess_;
    for (int round = 0;; ++round) {
      const I guessed = round < 2 && guess >= 0 ? bit_cast<I>(guess) : I{kNanKey<T>};
      crowded_ = known.key <= guessed;
      collect(q, crowded_ ? known : Bound<T>{guessed});
      if (found_.size >= k_) break;
      guess *= 1.5f * wanted_ / (found_.size + 1);
    }
    found_.keep_least(k_);
    guess_ = bit_cast<T>(found_.keys[k_ - 1]) * (wanted_ / k_);
    return found_;
  }

 private:
  // Any k points bound the search. Among duplicates, or far from the cloud, where a guessed radius
  // admits a crowd, the last query's neighbours bound it tightly.
  Bound<T> last_neighbors_bound(Vec3<T> query) const {
    std::pair<I, I> last{};
    for (int64_t j = 0; j < k_; ++j) {
      const I index = found_.indices[j];
      last =
          std::max(last, {distance_key(squared_distance(load_point(xyz_, index), query)), index});
    }
    return {last.first, last.second};
  }

  void collect(const Vec3<Vec<T>>& q, Bound<T> bound) {
    const auto points = tree_.view();
    const I* const indices = tree_.indices();
    // Without a guess, find a bound as soon as there are k points to take it from.
    int64_t count = 0, most = bound.key == I{kNanKey<T>} ? k_ : most_;
    tree_.search(q, bound, stack_.get(), [&](typename Tree<T>::Leaf leaf) {
      I *const found_keys = found_.keys.get(), *const found_indices = found_.indices.get();
      const uint32_t real = low_bits(leaf.size);
      for (int i = 0; i < Tree<T>::kLeaf; i += kLanes<T>) {
        const auto key = distance_keys<T>(squared_distance(points.points(leaf.first + i), q));
        const uint32_t inside = bits_of(key <= splat(bound.key)) & real >> i;
        store(found_keys + count, partition_lanes(key, inside));
        store(found_indices + count, partition_lanes(load(indices + leaf.first + i), inside));
        count += __builtin_popcount(inside);
      }
      if (count < most) return;
      found_.size = count;
      found_.keep_least(k_);
      bound = {found_.keys[k_ - 1], found_.indices[k_ - 1]};
      count = k_, most = k_ + k_ / 2 + 8, crowded_ = true;
    });
    found_.size = count;
  }

  const Tree<T>& tree_;
  const T* xyz_;
  int64_t k_, most_;
  T wanted_, guess_ = -1;
  bool crowded_ = false;
  Buffer<typename Tree<T>::Pending> stack_;
  Candidates<I> found_;
};

// Runs make_visitor()(index, point) for a tree's points in spatial order, a visitor to each range.
template <class T, class MakeVisitor>
void visit_in_order(const Tree<T>& tree, int threads, MakeVisitor make_visitor) {
  const auto leaves = tree.leaves();
  parallel_ranges(threads, leaves.size(), 8, [&](int64_t begin, int64_t end) {
    auto visit = make_visitor();
    for (int64_t l = begin; l < end; ++l)
      for (int64_t i = leaves[l].first; i < leaves[l].first + leaves[l].size; ++i)
        visit(tree.indices()[i], tree.view().point(i));
  });
}

// A tree costs about 24 scans to build, and then a query costs as much as scanning `even` points.
RX_SHARED bool tree_pays(int64_t queries, int64_t points, int64_t k) {
  const int64_t even = 768 + 24 * k;
  return queries * (points - even) > 24 * points;
}

// Calls make_writer()(b, query, neighbours) for every query, padded ones too, from many threads.
// The neighbours are Candidates, nearest first, and the writer may reorder them.
template <class T, class MakeWriter>
void search_neighbors(const Context& context, const Search<T>& search, MakeWriter make_writer) {
  parallel_clouds(context.threads, search.batch, [&](int64_t b, int threads) {
    const int64_t size = search.points.length(b), k = lesser(search.k, size);
    const int64_t queries = size ? search.queries.length(b) : 0;
    if (tree_pays(queries, size, k)) {
      const Tree<T> tree(search.points, b, threads);
      std::optional<Tree<T>> query_tree;
      if (queries != size || search.queries.xyz != search.points.xyz ||
          search.queries.size != search.points.size)
        query_tree.emplace(search.queries, b, threads);
      visit_in_order(query_tree ? *query_tree : tree, threads, [&] {
        return [b, nearest = TreeSearcher<T>(tree, search.points.of(b), k), write = make_writer()](
                   int64_t q, Vec3<T> query) mutable { write(b, q, nearest(query)); };
      });
    } else if (queries > 0) {
      const Columns<T> points(search.points, b, ScanSearcher<T>::kStep, not_a_number<T>());
      parallel_ranges(threads, queries, 32768 / (size + 32 * k), [&](int64_t begin, int64_t end) {
        ScanSearcher<T> nearest(points, size, k);
        auto write = make_writer();
        for (int64_t q = begin; q < end; ++q) write(b, q, nearest(search.queries.point(b, q)));
      });
    }
    if (queries == search.queries.size) return;
    auto write = make_writer();
    Candidates<Int<T>> none(0);
    for (int64_t q = queries; q < search.queries.size; ++q) write(b, q, none);
  });
}

}  // namespace rx
