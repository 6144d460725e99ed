// A few neighbours in a Tree. A Packet of nearby queries walks it once, and opens each child that
// any lane could gain from.
#pragma once

#include "cpu/packet.h"
#include "cpu/query_runs.h"

namespace rx {

template <class T>
class PacketSearcher {
 public:
  using I = Int<T>;

  PacketSearcher(const Tree<T>& tree, int64_t k)
      : tree_(tree), packet_(k), order_(Tree<T>::kLeaf) {}

  // Calls write(query, neighbours) for each of them.
  template <class Write>
  void operator()(const QueryRun<T>& queries, Write& write) {
    const auto points = queries.points;
    arrange(points, queries.size, queries.box);
    const I *order = order_.indices.get(), *indices = queries.indices;
    packet_.answer(
        0, queries.size, [&](int i) { return points.point(order[i]); }, [&] { search(); },
        [&](int i, Candidates<I>& found) { write(indices[order[i]], found); });
  }

 private:
  using Node = typename Tree<T>::Node;
  static constexpr int W = kLanes<T>, kFan = Tree<T>::kFan;
  static_assert(Tree<T>::kLeaf <= Packet<T>::kMostOffered);

  // Leaves order_ listing a leaf's points along a U: up one half of its box and down the other. A
  // run of them is then a compact packet.
  void arrange(typename Columns<T>::View points, int size, const Box<T>& box) {
    const Vec3<T> sides = box.high - box.low;
    const int longest = sides.x > max(sides.y, sides.z) ? 0 : sides.y > sides.z ? 1 : 2;
    const int next = (longest + (sides[(longest + 1) % 3] > sides[(longest + 2) % 3] ? 1 : 2)) % 3;
    const Vec<T> middle = splat(box.low[longest] + sides[longest] / 2);
    for (int i = 0; i < size; i += W) {
      const Vec3<Vec<T>> p = points.points(i);
      const Vec<T> along = p[next] - box.low[next];
      store(&order_.keys[i],
            distance_keys<T>(p[longest] < middle ? along : 2 * sides[next] - along));
      store(&order_.indices[i], lane_numbers<I>() + i);
    }
    order_.size = size;
    order_.partial_sort(size);
  }

  void search() {
    const Box<T> box = box_of_lanes<T>(packet_.queries(), packet_.queries());
    box_ = {splat(box.low), splat(box.high)};
    center_ = splat(box.low * T(0.5) + box.high * T(0.5));
    widest_ = splat(Bound<T>{}.key);
    open(tree_.node(0));
  }

  // Children go in order of their distance from the packet's centre, and then of their lowest
  // index.
  void open(const Node& node) {
    I keys[kFan], gaps[kFan], places[kFan], children[kFan], sorted_gaps[kFan] = {};
    for (int c = 0; c < kFan; c += W) {
      const Vec<I> real = lane_numbers<I>() < splat<I>(node.children - c);
      store(keys + c,
            real ? distance_keys<T>(node.distances(center_, c)) : splat<I>(kNanKey<T> + 1));
      store(gaps + c, distance_keys<T>(least_distance(node.boxes(c), box_)));
    }
    for (int c = 0; c < kFan; c += W) {
      const Entries<I> own{load(keys + c), load(node.lowest + c)};
      Vec<I> place{};
      for (int j = 0; j < kFan; ++j)
        place -= Entries<I>{splat(keys[j]), splat(node.lowest[j])}.precede(own);
      store(places + c, place);
    }
    for (int c = 0; c < kFan; ++c) {
      children[places[c]] = c;
      sorted_gaps[places[c]] = gaps[c];
    }
    for (uint32_t left = low_bits(node.children);; left &= left - 1) {
      for (int c = 0; c < kFan; c += W) left &= ~(bits_of(load(sorted_gaps + c) > widest_) << c);
      if (!left) return;
      const int c = children[__builtin_ctz(left)];
      const Box<Vec<T>> box{splat(node.box(c).low), splat(node.box(c).high)};
      const Entries<I> best{
          distance_keys<T>(least_distance(box, {packet_.queries(), packet_.queries()})),
          splat(node.lowest[c])};
      if (!bits_of(best.precede(packet_.bound()))) continue;
      if (node.size[c] > Tree<T>::kLeaf)
        open(tree_.node(node.first[c]));
      else
        scan(node.first[c], node.size[c]);
    }
  }

  RX_HOST_DEVICE void scan(int64_t first, int size) {
    const I* const indices = tree_.indices() + first;
    packet_.offer(tree_.view().from(first), size, [=](int i) { return indices[i]; });
    widest_ = splat(lane_max(packet_.bound().key));
  }

  const Tree<T>& tree_;
  Packet<T> packet_;
  Candidates<I> order_;
  Vec3<Vec<T>> center_;
  Box<Vec<T>> box_;
  Vec<I> widest_;  // the largest of the lanes' bounds
};

}  // namespace rx
