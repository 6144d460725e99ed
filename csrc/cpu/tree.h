// The spatial index that neighbour search, Chamfer and sampling share: a k-d tree, stored wide.
//
// A node holds up to kFan children's tight boxes side by side, so one vector step tests them all,
// and a leaf is a run of up to kLeaf points in columns. Cuts fall at a sampled median of the
// longest side, so density, outliers and scale do not matter, and each cut is one vectorised pass
// from one half of the columns to the other. Children also carry their lowest index, which lets a
// search skip the ties that could not win: heavy duplicates cost no more than distinct points.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/simd.h"

namespace rx {

template <class T>
class Tree {
 public:
  using I = Int<T>;
  static constexpr int kLeaf = 32, kFan = greater(8, kLanes<T>);

  struct Node {
    T low[3][kFan], high[3][kFan];
    int64_t first[kFan];  // a node's number, or where a leaf's points start
    int32_t size[kFan];   // above kLeaf for a node
    int32_t lowest[kFan];
    int children;

    RX_SHARED Vec<T> distances(const Vec3<Vec<T>>& q, int child) const {
      const auto corner = [&](const auto& c) {
        return Vec3<Vec<T>>{load(c[0] + child), load(c[1] + child), load(c[2] + child)};
      };
      return squared_distance(Box<Vec<T>>{corner(low), corner(high)}, Box<Vec<T>>{q, q});
    }
  };

  struct Leaf {
    int64_t first;
    int size;
  };

  Tree(const Cloud<T>& cloud, int64_t b, int threads);

  const Node& node(int64_t number) const { return nodes_[number]; }  // 0 is the root
  int64_t node_count() const { return node_count_; }
  int64_t slots() const { return 2 * half_; }
  typename Columns<T>::View view() const { return points_.view(); }
  const I* indices() const { return indices_.get(); }
  std::vector<Leaf> leaves() const;  // neighbours in the list are neighbours in space

  // A child that a search has yet to open.
  struct Pending {
    I key;
    int32_t lowest, size;
    int64_t first;
  };

  // Calls scan(leaf) for every leaf that could hold a point no later than (bound.key, bound.index),
  // nearest first. scan may lower the bound.
  template <class Bound, class Scan>
  RX_SHARED void search(const Vec3<Vec<T>>& q, const Bound& bound, Pending* stack,
                        Scan scan) const {
    int top = 0;
    for (const Node* at = &nodes_[0];;) {
      alignas(64) I keys[kFan];
      uint32_t near = 0;
      for (int c = 0; c < kFan; c += kLanes<T>) {
        const auto key = Vec<I>(at->distances(q, c));
        store(keys + c, key);
        near |= bits_of(key <= splat(bound.key)) << c;
      }
      const int base = top;
      for (near &= low_bits(at->children); near; near &= near - 1) {
        const int c = __builtin_ctz(near);
        const Pending child{keys[c], at->lowest[c], at->size[c], at->first[c]};
        int slot = top++;
        for (; slot > base && precedes(stack[slot - 1].key, stack[slot - 1].lowest, child); --slot)
          stack[slot] = stack[slot - 1];
        stack[slot] = child;
      }
      for (at = nullptr; !at;) {
        if (top == 0) return;
        const Pending& next = stack[--top];
        if (precedes(bound.key, bound.index, next)) continue;
        if (next.size > kLeaf)
          at = &nodes_[next.first];
        else
          scan(Leaf{next.first, next.size});
      }
    }
  }

  int64_t stack_size() const { return (depth_ + 1) * kFan; }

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

  static RX_SHARED bool precedes(I key, I index, const Pending& other) {
    return key < other.key || (key == other.key && index < other.lowest);
  }
  Range measure(int64_t first, int64_t size) const;
  T choose_cut(const Range& range, int axis) const;
  std::array<Range, 2> split(const Range& range);
  void build_node(const Task& task, std::vector<Task>& more);

  int64_t half_;
  Columns<T> points_;
  Buffer<I> indices_;
  Buffer<Node> nodes_;
  std::atomic<int64_t> node_count_{1}, depth_{0};
};

}  // namespace rx
