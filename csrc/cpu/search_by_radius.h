// Many neighbours in a Tree, one query at a time. The last query's radius is the guess for this
// one's: the points inside it are collected without a branch, and only they are sorted. The guess
// affects the time alone, never the result.
#pragma once

#include <algorithm>

#include "cpu/candidates.h"
#include "cpu/tree.h"

namespace rx {

template <class T>
class RadiusSearcher {
 public:
  using I = Int<T>;

  RadiusSearcher(const Tree<T>& tree, const T* xyz, int64_t k)
      : tree_(tree),
        xyz_(xyz),
        k_(k),
        most_(2 * k + 32),
        wanted_(1.25 * wanted_count(k)),
        stack_((tree.depth() + 1) * Tree<T>::kFan),
        found_(most_ + Tree<T>::kLeaf) {}

  Candidates<I>& operator()(Vec3<T> query) {
    const auto q = splat(query);
    const Bound<T> known = crowded_ ? last_neighbors_bound(query) : Bound<T>{};
    T guess = guess_;
    for (int round = 0;; ++round) {
      const I guessed = round < 2 && guess >= 0 ? bit_cast<I>(guess) : I{kNanKey<T>};
      // The last round trusts nothing, so it ends even if an Index's points have been changed.
      crowded_ = known.key <= guessed && round < 3;
      collect(q, crowded_ ? known : Bound<T>{guessed});
      if (found_.size >= k_) break;
      guess *= 1.5f * wanted_ / (found_.size + 1);
    }
    found_.partial_sort(k_);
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
    walk(q, bound, [&](int64_t first, int size) {
      I *const found_keys = found_.keys.get(), *const found_indices = found_.indices.get();
      const uint32_t real = low_bits(size);
      for (int i = 0; i < Tree<T>::kLeaf; i += kLanes<T>) {
        const auto key = distance_keys<T>(squared_distance(points.points(first + i), q));
        const uint32_t inside = bits_of(key <= splat(bound.key)) & real >> i;
        store(found_keys + count, compress_lanes(key, inside));
        store(found_indices + count, compress_lanes(load(indices + first + i), inside));
        count += __builtin_popcount(inside);
      }
      if (count < most) return;
      found_.size = count;
      found_.partial_sort(k_);
      bound = {found_.keys[k_ - 1], found_.indices[k_ - 1]};
      count = k_;
      most = k_ + k_ / 2 + 8;
      crowded_ = true;
    });
    found_.size = count;
  }

  // A child that a search has yet to open.
  struct Pending {
    I key;
    int32_t lowest, size;
    int64_t first;
  };

  static RX_HOST_DEVICE bool precedes(I key, I index, const Pending& other) {
    return key < other.key || (key == other.key && index < other.lowest);
  }

  // Calls scan(first, size) for every leaf that could hold a point no later than (bound.key,
  // bound.index), nearest first. scan may lower the bound.
  template <class Scan>
  RX_HOST_DEVICE void walk(const Vec3<Vec<T>>& q, const Bound<T>& bound, Scan scan) const {
    constexpr int kFan = Tree<T>::kFan;
    Pending* const stack = stack_.get();
    int top = 0;
    for (const auto* at = &tree_.node(0);;) {
      alignas(64) I keys[kFan];
      uint32_t near = 0;
      for (int c = 0; c < kFan; c += kLanes<T>) {
        const auto key = distance_keys<T>(at->distances(q, c));
        store(keys + c, key);
        near |= bits_of(key <= splat(bound.key)) << c;
      }
      const int base = top;
      for (near &= low_bits(at->children); near; near &= near - 1) {
        const int c = __builtin_ctz(near);
        const Pending child{keys[c], int32_t(at->lowest[c]), at->size[c], at->first[c]};
        int slot = top++;
        for (; slot > base && precedes(stack[slot - 1].key, stack[slot - 1].lowest, child); --slot)
          stack[slot] = stack[slot - 1];
        stack[slot] = child;
      }
      for (at = nullptr; !at;) {
        if (top == 0) return;
        const Pending& next = stack[--top];
        if (precedes(bound.key, bound.index, next)) continue;
        if (next.size > Tree<T>::kLeaf)
          at = &tree_.node(next.first);
        else
          scan(next.first, next.size);
      }
    }
  }

  const Tree<T>& tree_;
  const T* xyz_;
  int64_t k_, most_;
  T wanted_, guess_ = -1;
  bool crowded_ = false;
  Buffer<Pending> stack_;
  Candidates<I> found_;
};

}  // namespace rx
