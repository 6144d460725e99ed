// A few neighbours in a small cloud, whose points are dealt into kGroups groups. One pass over the
// cloud keeps only each group's least distance. The k-th least of those bounds the search, and only
// the few groups that come within it are looked at again.
#pragma once

#include "cpu/candidates.h"

namespace rx {

// The cloud twice: in its own order, where a vector has a point of each of several groups, and
// group by group.
template <class T>
struct DealtCloud {
  static constexpr int kGroups = 4 * kLanes<T>;

  DealtCloud(const Cloud<T>& cloud, int64_t b)
      : rounds(ceil_div(cloud.length(b), kGroups)),
        group_size(round_up(rounds, kLanes<T>)),
        in_order(cloud, b, kGroups, not_a_number<T>()),
        by_group(kGroups * group_size) {
    for (int a = 0; a < 3; ++a) {
      const T* const from = in_order.axis(a);
      T* const to = by_group.axis(a);
      std::fill_n(to, kGroups * group_size, not_a_number<T>());
      for (int64_t round = 0; round < rounds; ++round)
        for (int g = 0; g < kGroups; ++g) to[g * group_size + round] = from[round * kGroups + g];
    }
  }

  int64_t rounds, group_size;
  Columns<T> in_order, by_group;
};

template <class T>
class MinimaSearcher {
 public:
  using I = Int<T>;
  static constexpr int W = kLanes<T>, kGroups = DealtCloud<T>::kGroups;

  MinimaSearcher(const DealtCloud<T>& cloud, int64_t k)
      : cloud_(cloud), k_(k), found_(kGroups * cloud.group_size) {}

  // Calls write(q, neighbours) for each q from `begin` to `end`. Each step waits on the one before,
  // so it is taken for several queries together.
  template <class Write>
  void answer(const T* queries, int64_t begin, int64_t end, Write write) {
    constexpr int kAtOnce = 16;
    for (int64_t first = begin; first < end; first += kAtOnce) {
      const int count = min<int64_t>(kAtOnce, end - first);
      Minima minima[kAtOnce];
      I limits[kAtOnce];
      uint64_t near[kAtOnce] = {};
      for (int i = 0; i < count; i += 2)
        find_minima(load_point(queries, first + i),
                    load_point(queries, first + min(i + 1, count - 1)), minima + i);
      for (int i = 0; i < count; ++i) {
        limits[i] =
            2 * k_ <= W ? kth_minimum<1, I>(minima[i], k_) : kth_minimum<2, I>(minima[i], k_);
        for (int v = 0; v < 4; ++v)
          near[i] |= uint64_t{bits_of(minima[i][v] <= splat(limits[i]))} << v * W;
      }
      for (int i = 0; i < count; ++i) {
        const Vec3<T> query = load_point(queries, first + i);
        write(first + i, query, [&]() -> auto& { return collect(query, near[i], limits[i]); });
      }
    }
  }

 private:
  using Minima = Vec<I>[4];

  RX_HOST_DEVICE void find_minima(Vec3<T> first, Vec3<T> second, Minima* out) const {
    const Vec3<Vec<T>> queries[2] = {splat(first), splat(second)};
    const auto points = cloud_.in_order.view();
    const int64_t size = cloud_.rounds * kGroups;
    Vec<Key<T>> least[2][4];
    for (int n = 0; n < 8; ++n) least[n / 4][n % 4] = splat(kNanKey<T>);
    for (int64_t i = 0; i < size; i += kGroups)
      for (int v = 0; v < 4; ++v) {
        const Vec3<Vec<T>> p = points.points(i + v * W);
        for (int q = 0; q < 2; ++q)
          least[q][v] = min(least[q][v], Vec<Key<T>>(squared_distance(p, queries[q])));
      }
    for (int n = 0; n < 8; ++n) out[n / 4][n % 4] = Vec<I>(least[n / 4][n % 4]);
  }

  // Padding gets in only with NaN, and its indices then sort it last.
  RX_HOST_DEVICE Candidates<I>& collect(Vec3<T> query, uint64_t near, I limit) {
    const auto q = splat(query);
    const auto points = cloud_.by_group.view();
    I *const keys = found_.keys.get(), *const indices = found_.indices.get();
    const int64_t group_size = cloud_.group_size;
    int64_t count = 0;
    for (; near; near &= near - 1) {
      const int group = __builtin_ctzll(near);
      Vec<I> index = lane_numbers<I>() * kGroups + group;
      for (int64_t i = group * group_size; i < (group + 1) * group_size; i += W) {
        const Vec<I> key = distance_keys<T>(squared_distance(points.points(i), q));
        const uint32_t inside = bits_of(key <= splat(limit));
        store(keys + count, compress_lanes(key, inside));
        store(indices + count, compress_lanes(index, inside));
        count += __builtin_popcount(inside);
        index += W * kGroups;
      }
    }
    found_.size = count;
    found_.partial_sort(k_);
    return found_;
  }

  const DealtCloud<T>& cloud_;
  int64_t k_;
  Candidates<I> found_;
};

}  // namespace rx
