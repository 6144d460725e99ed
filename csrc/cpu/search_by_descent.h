// A few neighbours in a Tree of floats, for a query that has no others near it. It opens the
// nearest child first, and keeps its sorted list in registers. A key and an index share a lane, as
// a double that orders as they do, so an insertion is a shift, a minimum and a maximum.
#pragma once

#include "cpu/packet.h"
#include "cpu/tree.h"

namespace rx {

class DescentSearcher {
 public:
  using I = int32_t;
  static constexpr int kMost = 4 * kLanes<double>;

  DescentSearcher(const Tree<float>& tree, int64_t k) : tree_(tree), k_(k), found_(kMost) {}

  Candidates<I>& operator()(Vec3<float> query) {
    const Bound<float> none;
    query_ = splat(query);
    bound_ = {splat(none.key), splat(none.index)};
    std::fill_n(list_, kMost, pack(none.key, none.index));
    open(tree_.node(0));
    I* __restrict const keys = found_.keys.get(), * __restrict const indices = found_.indices.get();
    for (int j = 0; j < kMost; ++j) {
      keys[j] = key_of(list_[j]);
      indices[j] = index_of(list_[j]);
    }
    found_.size = k_;
    return found_;
  }

 private:
  static constexpr int W = kLanes<float>, kFan = Tree<float>::kFan, kLeaf = Tree<float>::kLeaf;
  static constexpr I kDone = std::numeric_limits<I>::max();
  static constexpr I kLeastNormal = 1 << 20;  // a double's high word; a subnormal might be flushed

  static RX_HOST_DEVICE double pack(I key, I index) {
    return bit_cast<double>(uint64_t(key + kLeastNormal) << 32 | uint32_t(index));
  }
  static RX_HOST_DEVICE I key_of(double entry) {
    return I(bit_cast<uint64_t>(entry) >> 32) - kLeastNormal;
  }
  static RX_HOST_DEVICE I index_of(double entry) { return I(bit_cast<uint64_t>(entry)); }

  void open(const Tree<float>::Node& node) {
    // A key's low bits give way to its child's number, so that one minimum finds both.
    Entries<I> best[kFan / W];
    Vec<I> order[kFan / W];
    for (int v = 0; v < kFan / W; ++v) {
      const Vec<I> child = lane_numbers<I>() + v * W;
      best[v] = {distance_keys<float>(node.distances(query_, v * W)), load(node.lowest + v * W)};
      order[v] = child < splat<I>(node.children) ? (best[v].key & -kFan) | child : splat(kDone);
    }
    for (;;) {
      Vec<I> least = splat(kDone);
      for (int v = 0; v < kFan / W; ++v)
        least = best[v].precede(bound_) ? min(least, order[v]) : least;
      if (!bits_of(least != kDone)) return;
      const I next = lane_min(least);
      for (Vec<I>& each : order) each = each == next ? splat(kDone) : each;
      const int c = next & (kFan - 1);
      if (node.size[c] > kLeaf)
        open(tree_.node(node.first[c]));
      else
        scan(node.first[c], node.size[c]);
    }
  }

  RX_HOST_DEVICE void scan(int64_t first, int size) {
    const I* const indices = tree_.indices() + first;
    I keys[kLeaf];
    uint32_t wanted = 0;
    for (int i = 0; i < kLeaf; i += W) {
      const Vec<I> key =
          distance_keys<float>(squared_distance(tree_.view().points(first + i), query_));
      store(keys + i, key);
      wanted |= bits_of(Entries<I>{key, load(indices + i)}.precede(bound_)) << i;
    }
    wanted &= low_bits(size);
    if (!wanted) return;
    if (k_ <= kMost / 4)
      insert<1>(keys, indices, wanted);
    else if (k_ <= kMost / 2)
      insert<2>(keys, indices, wanted);
    else
      insert<4>(keys, indices, wanted);
    bound_ = {splat(key_of(list_[k_ - 1])), splat(index_of(list_[k_ - 1]))};
  }

  template <int kVectors>
  RX_HOST_DEVICE void insert(const I* keys, const I* indices, uint32_t wanted) {
    Vec<double> list[kVectors];
    for (int v = 0; v < kVectors; ++v) list[v] = load(list_ + v * kLanes<double>);
    for (; wanted; wanted &= wanted - 1) {
      const int i = __builtin_ctz(wanted);
      const Vec<double> next = splat(pack(keys[i], indices[i]));
      for (int v = kVectors - 1; v >= 0; --v)
        list[v] = max(shift_lanes(v ? list[v - 1] : Vec<double>{}, list[v]), min(list[v], next));
    }
    for (int v = 0; v < kVectors; ++v) store(list_ + v * kLanes<double>, list[v]);
  }

  const Tree<float>& tree_;
  int k_;
  Vec3<Vec<float>> query_;
  Entries<I> bound_;
  alignas(64) double list_[kMost];
  Candidates<I> found_;
};

}  // namespace rx
