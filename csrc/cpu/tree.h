// The spatial index that neighbour search, Chamfer and sampling share: a k-d tree, stored wide.
//
// A node holds up to kFan children's tight boxes side by side, so one vector step tests them all,
// and a leaf is a short run of points in columns. Cuts fall at a sampled median of the
// longest side, so density, outliers and scale do not matter, and each cut is one vectorised pass
// from one half of the columns to the other. Children also carry their lowest index, which lets a
// search skip the ties that could not win: heavy duplicates cost no more than distinct points.
// Nor do points with a NaN: they gather in children whose box is NaN, and so tie in the same way.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "cpu/buffer.h"

namespace rx {

// Unlike the squared_distance of two boxes, this is NaN where either is.
template <class V>
RX_HOST_DEVICE V least_distance(const Box<V>& a, const Box<V>& b) {
  const Vec3<V> d = each_max(each_max(a.low - b.high, b.low - a.high), Vec3<V>{});
  return dot(d, d);
}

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
      return least_distance(boxes(child), {q, q});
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

  // A tree is one block with no pointers in it, so an Index can keep it in a tensor. From
  // kLeastToStore points on, it fits in kBytesPerPoint for each.
  static constexpr int64_t kLeastToStore = 1024;
  static constexpr int64_t kBytesPerPoint =
      round_up((8 * sizeof(T) + sizeof(Node) / (kFan - 1) + sizeof(Node) / kLeaf + 2) * 5 / 4, 64);

  // Builds one, in `memory` if that is given. `leaf_size` is at least kLeaf.
  Tree(const Cloud<T>& cloud, int64_t b, int threads, int leaf_size = kLeaf,
       char* memory = nullptr);
  // Takes up one that was built in `memory`.
  Tree(const char* memory, int64_t size);

  const Node& node(int64_t number) const { return nodes_[number]; }  // 0 is the root
  int64_t node_count() const { return header_->node_count; }
  int64_t depth() const { return header_->depth; }
  int64_t size() const { return size_; }
  int leaf_size() const { return leaf_size_; }
  int64_t slots() const { return 2 * half_; }
  typename Columns<T>::View view() const { return {column(0), column(1), column(2)}; }
  const I* indices() const { return indices_; }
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

  struct Header {
    int64_t signature;
    std::atomic<int64_t> node_count, depth;
  };

  Tree(int64_t size, int leaf_size, char* memory);
  int64_t signature() const { return size_ << 24 | sizeof(Node) << 8 | sizeof(T); }
  // The extra length staggers the columns, which at a power of two would share cache sets.
  int64_t stride() const { return slots() + 48; }
  T* column(int a) const { return points_ + a * stride(); }
  Range measure(int64_t first, int64_t size) const;
  T choose_cut(const Range& range, int axis) const;
  std::array<Range, 2> split(const Range& range);
  void build_node(const Task& task, std::vector<Task>& more);

  int leaf_size_;
  int64_t size_, half_;
  std::optional<Buffer<char>> owned_;
  Header* header_;
  T* points_;
  I* indices_;
  Node* nodes_;
};

}  // namespace rx
