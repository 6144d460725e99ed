// A few neighbours for a packet of queries at once: one query in each lane.
//
// Points are broadcast one by one, and each that any lane wants is inserted into every lane's
// sorted list without a branch. That takes k steps, so it suits a small k.
#pragma once

#include <algorithm>

#include "cpu/candidates.h"

namespace rx {

// A (key, index) in each lane.
template <class I>
struct Entries {
  Vec<I> key, index;

  // A true comparison is -1, which turns "less" into "less or equal".
  RX_HOST_DEVICE Vec<I> precede(const Entries& o) const { return key + (index < o.index) < o.key; }
};

template <class T>
class Packet {
 public:
  using I = Int<T>;
  static constexpr int W = kLanes<T>, kMostOffered = 32;

  explicit Packet(int64_t k) : k_(k), lists_(k), found_(k) {}

  // Calls write(i, neighbours) for each query_of(i) in [begin, end). For each packet of them,
  // search() must offer every point that could matter.
  template <class QueryOf, class Search, class Write>
  RX_HOST_DEVICE void answer(int64_t begin, int64_t end, QueryOf query_of, Search search,
                             Write&& write) {
    for (int64_t first = begin; first < end; first += W) {
      const int lanes = min<int64_t>(W, end - first), k = k_;
      for (int lane = 0; lane < W; ++lane) {
        const Vec3<T> query = query_of(first + min(lane, lanes - 1));
        queries_.x[lane] = query.x;
        queries_.y[lane] = query.y;
        queries_.z[lane] = query.z;
      }
      std::fill_n(lists_.get(), k, Entries<I>{splat(Bound<T>{}.key), splat(Bound<T>{}.index)});
      search();
      for (int lane = 0; lane < lanes; ++lane) {
        I *const keys = found_.keys.get(), *const indices = found_.indices.get();
        for (int j = 0; j < k; ++j) {
          keys[j] = lists_[j].key[lane];
          indices[j] = lists_[j].index[lane];
        }
        found_.size = k;
        write(first + lane, found_);
      }
    }
  }

  // Offers every lane `size` points, at most kMostOffered, whose indices are index_of(i).
  template <class IndexOf>
  RX_HOST_DEVICE void offer(typename Columns<T>::View points, int size, IndexOf index_of) {
    const auto key_of = [&, queries = queries_](int i) {
      return distance_keys<T>(squared_distance(splat(points.point(i)), queries));
    };
    Entries<I> last = bound();
    if (k_ == 1) {
      for (int i = 0; i < size; ++i) {
        const Entries<I> next{key_of(i), splat<I>(index_of(i))};
        last = {min(next.key, last.key), next.precede(last) ? next.index : last.index};
      }
      lists_[0] = last;
      return;
    }
    Vec<I> keys[kMostOffered];
    uint32_t wanted = 0;
#pragma GCC unroll 2
    for (int i = size - 1; i >= 0; --i) {
      keys[i] = key_of(i);
      wanted = 2 * wanted + (bits_of(keys[i] > last.key) < low_bits(W));
    }
    for (; wanted; wanted &= wanted - 1) {
      const int i = __builtin_ctz(wanted);
      insert({keys[i], splat<I>(index_of(i))});
    }
  }

  RX_HOST_DEVICE const Vec3<Vec<T>>& queries() const { return queries_; }
  // Each lane's k-th so far.
  RX_HOST_DEVICE const Entries<I>& bound() const { return lists_[k_ - 1]; }

 private:
  RX_HOST_DEVICE void insert(const Entries<I> next) {
    Entries<I>* const lists = lists_.get();
    Entries<I> carried = next;
    for (int j = 0, k = k_; j < k; ++j) {
      const Entries<I> own = lists[j];
      const Vec<I> moves = next.precede(own);
      lists[j] = {min(carried.key, own.key), moves ? carried.index : own.index};
      carried = {max(next.key, own.key), moves ? own.index : next.index};
    }
  }

  int k_;
  Vec3<Vec<T>> queries_;
  Buffer<Entries<I>> lists_;
  Candidates<I> found_;
};

}  // namespace rx
