// A few neighbours in a Tree, for a packet of nearby queries at once: one in each lane.
//
// The packet walks the tree once, and opens a child that any lane could gain from. A leaf's points
// are broadcast one by one, and each is inserted into every lane's sorted list without a branch.
// That costs k steps for each point that any lane takes, so it suits a small k.
#pragma once

#include <algorithm>

#include "cpu/candidates.h"
#include "cpu/tree.h"

namespace rx {

template <class T, bool kNearestOnly>
class PacketSearcher {
 public:
  using I = Int<T>;

  PacketSearcher(const Tree<T>& tree, int64_t k)
      : tree_(tree), k_(k), lists_(k), found_(greater<int64_t>(k, Tree<T>::kLeaf)) {}

  // Calls write(query, neighbours) for each point in a leaf of the queries' tree.
  template <class Write>
  void operator()(const Tree<T>& queries, typename Tree<T>::Leaf leaf, Write& write) {
    const auto points = queries.view().from(leaf.first);
    I order[Tree<T>::kLeaf];
    arrange(points, leaf.size, leaf.box);
    std::copy_n(found_.indices.get(), leaf.size, order);
    for (int first = 0; first < leaf.size; first += W) {
      const int count = lesser(W, leaf.size - first);
      for (int lane = 0; lane < W; ++lane) {
        const Vec3<T> query = points.point(order[first + lesser(lane, count - 1)]);
        queries_.x[lane] = query.x, queries_.y[lane] = query.y, queries_.z[lane] = query.z;
      }
      search();
      for (int lane = 0; lane < count; ++lane) {
        I *const keys = found_.keys.get(), *const indices = found_.indices.get();
        for (int j = 0; j < k(); ++j)
          keys[j] = lists_[j].key[lane], indices[j] = lists_[j].index[lane];
        found_.size = k();
        write(queries.indices()[leaf.first + order[first + lane]], found_);
      }
    }
  }

 private:
  using Node = typename Tree<T>::Node;
  static constexpr int W = kLanes<T>, kFan = Tree<T>::kFan;

  // A (key, index) in each lane.
  struct Entries {
    Vec<I> key, index;

    // A true comparison is -1, which turns "less" into "less or equal".
    RX_SHARED Vec<I> precede(const Entries& o) const { return key + (index < o.index) < o.key; }
  };

  RX_SHARED int k() const { return kNearestOnly ? 1 : k_; }
  RX_SHARED Entries& last() const { return lists_[k() - 1]; }

  // Leaves found_ listing a leaf's points along a U: up one half of its box and down the other. A
  // run of them is then a compact packet.
  void arrange(typename Columns<T>::View points, int size, const Box<T>& box) {
    const Vec3<T> sides = box.high - box.low;
    const int longest = sides.x > greater(sides.y, sides.z) ? 0 : sides.y > sides.z ? 1 : 2;
    const int next = (longest + (sides[(longest + 1) % 3] > sides[(longest + 2) % 3] ? 1 : 2)) % 3;
    const Vec<T> middle = splat(box.low[longest] + sides[longest] / 2);
    for (int i = 0; i < size; i += W) {
      const Vec3<Vec<T>> p = points.points(i);
      const Vec<T> along = p[next] - box.low[next];
      store(&found_.keys[i],
            distance_keys<T>(p[longest] < middle ? along : 2 * sides[next] - along));
      store(&found_.indices[i], lane_numbers<I>() + i);
    }
    found_.size = size;
    found_.keep_least(size);
  }

  void search() {
    // A NaN query may spoil the box, but then its lane's bound shuts nothing out.
    const Box<T> box = box_of_lanes<T>(queries_, queries_);
    box_ = {splat(box.low), splat(box.high)};
    center_ = (box_.low + box_.high) * splat<T>(0.5);
    const Bound<T> none;
    std::fill_n(lists_.get(), k(), Entries{splat(none.key), splat(none.index)});
    widest_ = splat(none.key);
    open(tree_.node(0));
  }

  // Children go in order of their distance from the packet's centre, and then of their lowest
  // index.
  void open(const Node& node) {
    I keys[kFan], gaps[kFan], places[kFan], children[kFan], sorted_gaps[kFan] = {};
    for (int c = 0; c < kFan; c += W) {
      const Vec<I> real = lane_numbers<I>() < splat<I>(node.children - c);
      store(keys + c, real ? Vec<I>(node.distances(center_, c)) : splat<I>(kNanKey<T>));
      store(gaps + c, Vec<I>(squared_distance(node.boxes(c), box_)));
    }
    for (int c = 0; c < kFan; c += W) {
      const Entries own{load(keys + c), load(node.lowest + c)};
      Vec<I> place{};
      for (int j = 0; j < kFan; ++j)
        place -= Entries{splat(keys[j]), splat(node.lowest[j])}.precede(own);
      store(places + c, place);
    }
    for (int c = 0; c < kFan; ++c) children[places[c]] = c, sorted_gaps[places[c]] = gaps[c];
    for (uint32_t left = low_bits(node.children);; left &= left - 1) {
      for (int c = 0; c < kFan; c += W) left &= ~(bits_of(load(sorted_gaps + c) > widest_) << c);
      if (!left) return;
      const int c = children[__builtin_ctz(left)];
      const Box<Vec<T>> box{splat(node.box(c).low), splat(node.box(c).high)};
      const Entries best{Vec<I>(squared_distance(box, Box<Vec<T>>{queries_, queries_})),
                         splat(node.lowest[c])};
      if (!bits_of(best.precede(last()))) continue;
      if (node.size[c] > Tree<T>::kLeaf)
        open(tree_.node(node.first[c]));
      else
        scan(node.first[c], node.size[c]);
    }
  }

  RX_SHARED void scan(int64_t first, int size) {
    const auto points = tree_.view();
    const auto queries = queries_;
    const auto entries_of = [&, indices = tree_.indices()](int64_t i) {
      return Entries{distance_keys<T>(squared_distance(splat(points.point(i)), queries)),
                     splat(indices[i])};
    };
    Entries bound = last();
    if constexpr (kNearestOnly) {
      for (int i = 0; i < size; ++i) {
        const Entries next = entries_of(first + i);
        bound = {lesser(next.key, bound.key), next.precede(bound) ? next.index : bound.index};
      }
      last() = bound;
    } else {
      Vec<I> keys[Tree<T>::kLeaf];
      uint32_t wanted = 0;
#pragma GCC unroll 2
      for (int i = size - 1; i >= 0; --i) {
        keys[i] = entries_of(first + i).key;
        wanted = 2 * wanted + (bits_of(keys[i] > bound.key) < low_bits(W));
      }
      for (; wanted; wanted &= wanted - 1) {
        const int i = __builtin_ctz(wanted);
        insert({keys[i], splat(tree_.indices()[first + i])});
      }
    }
    widest_ = splat(lane_max(last().key));
  }

  RX_SHARED void insert(const Entries next) {
    Entries* const lists = lists_.get();
    Entries carried = next;
    for (int j = 0, size = k(); j < size; ++j) {
      const Entries own = lists[j];
      const Vec<I> moves = next.precede(own);
      lists[j] = {lesser(carried.key, own.key), moves ? carried.index : own.index};
      carried = {greater(next.key, own.key), moves ? own.index : next.index};
    }
  }

  const Tree<T>& tree_;
  int k_;
  Vec3<Vec<T>> queries_, center_;
  Box<Vec<T>> box_;
  Vec<I> widest_;  // the largest of the lanes' bounds
  Buffer<Entries> lists_;
  Candidates<I> found_;
};

}  // namespace rx
