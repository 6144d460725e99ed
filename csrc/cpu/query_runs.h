// Queries go through a Tree in the order of their own, a leaf at a time, so that consecutive ones
// need the same leaves.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/tree.h"

namespace rx {

// Up to Tree::kLeaf finite queries that lie near each other.
template <class T>
struct QueryRun {
  typename Columns<T>::View points;
  const Int<T>* indices;
  int size;
  Box<T> box;  // around them, not always tightly
};

// Calls on_run(a QueryRun) for a leaf's finite queries, and on_hole(index) for the others.
template <class T, class OnRun, class OnHole>
void visit_queries(const Tree<T>& queries, const typename Tree<T>::Leaf& leaf, OnRun on_run,
                   OnHole on_hole) {
  constexpr int kLeaf = Tree<T>::kLeaf;
  const auto points = queries.view().from(leaf.first);
  const Int<T>* const indices = queries.indices() + leaf.first;
  uint32_t holes = 0;
  for (int i = 0; i < kLeaf; i += kLanes<T>) {
    const Vec3<Vec<T>> zero = points.points(i) - points.points(i);
    holes |= bits_of(zero.x + zero.y + zero.z != 0) << i;
  }
  if (!(holes & low_bits(leaf.size))) return on_run({points, indices, leaf.size, leaf.box});

  T x[kLeaf] = {}, y[kLeaf] = {}, z[kLeaf] = {};
  Int<T> kept[kLeaf];
  QueryRun<T> run{{x, y, z}, kept, 0, {}};
  for (int i = 0; i < leaf.size; ++i) {
    const Vec3<T> p = points.point(i);
    if (holes >> i & 1) {
      on_hole(indices[i]);
      continue;
    }
    run.box = run.size ? Box<T>{each_min(run.box.low, p), each_max(run.box.high, p)} : Box<T>{p, p};
    x[run.size] = p.x;
    y[run.size] = p.y;
    z[run.size] = p.z;
    kept[run.size++] = indices[i];
  }
  if (run.size) on_run(run);
}

// The trees of two clouds, or of one that is both. The first's may be `stored` by build_index.
template <class T>
class TreePair {
 public:
  TreePair(const Cloud<T>& first, const Cloud<T>& second, int64_t b, int threads,
           const char* stored = nullptr) {
    const int64_t sizes[2] = {first.length(b), second.length(b)};
    const bool same = first.of(b) == second.of(b) && sizes[0] == sizes[1];
    if (stored) {
      trees_[0].emplace(stored, sizes[0]);
      if (!same) trees_[1].emplace(second, b, threads);
      return;
    }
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

// Where cloud b's tree lies in what build_index writes, or null if it has none.
template <class T, class Byte>
Byte* stored_tree(Byte* trees, const Cloud<T>& points, int64_t b) {
  if (!trees || points.length(b) < Tree<T>::kLeastToStore) return nullptr;
  return trees + points.first(b) * Tree<T>::kBytesPerPoint;
}

}  // namespace rx
