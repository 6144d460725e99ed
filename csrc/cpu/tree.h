// The spatial index that neighbour search, Chamfer and sampling share: a k-d tree, stored wide.
//
// A node holds up to kFan children's tight boxes side by side, so one vector step tests them all,
// and a leaf is a short run of points in columns. Cuts fall at a sampled median of the
// longest side, so density, outliers and scale do not matter, and each cut is one vectorised pass
// from one half of the columns to the other. Children also carry their lowest index, which lets a
// search skip the ties that could not win: heavy duplicates cost no more than distinct points.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/buffer.h"

namespace rx {

template <class T>
class Tree {
 public:
  using I = Int<T>;
  static constexpr int kLeaf = 32, kFan = max(8, kLanes<T>);
  static constexpr int kLeastToShare = 4096;  // points, for threads to share the building

  struct Node {
    T low[3][kFan], high[3][kFan];
    int64_t first[kFan];  // a node's number, or where a leaf's points start
    int32_t size[kFan];   // above leaf_size() for a node
    I lowest[kFan];
    int children;

    // A vector of the children's boxes, from `child` on.
    RX_HOST_DEVICE Box<Vec<T>> boxes(int child) const {
      const auto corner = [&](const auto& c) {
        return Vec3<Vec<T>>{load(c[0] + child), load(c[1] + child), load(c[2] + child)};
      };
      return {corner(low), corner(high)};
    }
    RX_HOST_DEVICE Vec<T> distances(const Vec3<Vec<T>>& q, int child) const {
      return squared_distance(boxes(child), Box<Vec<T>>{q, q});
    }
    RX_HOST_DEVICE Box<T> box(int c) const {
      return {{low[0][c], low[1][c], low[2][c]}, {high[0][c], high[1][c], high[2][c]}};
    }
  };

  struct Leaf {
    int64_t first;
    int size;
    Box<T> box;
  };

  Tree(const Cloud<T>& cloud, int64_t b, int threads, int leaf_size = kLeaf);  // at least kLeaf

  const Node& node(int64_t number) const { return nodes_[number]; }  // 0 is the root
  int64_t node_count() const { return node_count_; }
  int64_t depth() const { return depth_; }
  int leaf_size() const { return leaf_size_; }
  int64_t slots() const { return 2 * half_; }
  typename Columns<T>::View view() const { return points_.view(); }
  const I* indices() const { return indices_.get(); }
  std::vector<Leaf> leaves() const;  // neighbours in the list are neighbours in space

 private:
  struct Range {
    int64_t first, size;
    Box<T> box;
    int32_t lowest;
  };
  struct Task {
    int64_t node, depth;
    Range range;
  };

  Range measure(int64_t first, int64_t size) const;
  T choose_cut(const Range& range, int axis) const;
  std::array<Range, 2> split(const Range& range);
  void build_node(const Task& task, std::vector<Task>& more);

  int leaf_size_;
  int64_t half_;
  Columns<T> points_;
  Buffer<I> indices_;
  Buffer<Node> nodes_;
  std::atomic<int64_t> node_count_{1}, depth_{0};
};

}  // namespace rx
