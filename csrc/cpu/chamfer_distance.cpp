// The Chamfer distance's nearest points.
//
// For small clouds one distance serves both directions. Vectors of b's points stay in registers
// while a block of a's points goes by; the hot loop keeps minima alone, notes which block each came
// from, and the index is recovered from that one block. Large clouds search each other's Tree.
#include "kernels/chamfer_distance.h"
#include "cpu/search.h"

namespace rx {
namespace {

// Rows of one direction's results.
template <class T>
Matches<T> matches_of(const Matches<T>& all, const Cloud<T>& cloud, int64_t b) {
  return {all.distances + cloud.first(b), all.indices + cloud.first(b)};
}

// The first of kCount points from `first` that is `distance` from the query.
template <int kCount, class T>
RX_HOST_DEVICE int64_t recover(typename Columns<T>::View points, int64_t first, Vec3<T> query,
                               T distance) {
  for (;; first += min(kCount, 64)) {
    uint64_t equal = 0;
    for (int j = 0; j < min(kCount, 64); j += kLanes<T>) {
      const Vec<T> d = squared_distance(points.points(first + j), splat(query));
      equal |= uint64_t{bits_of(d == splat(distance))} << j;
    }
    if (equal) return first + __builtin_ctzll(equal);
  }
}

template <bool kBoth, class T>
void match_by_sweeping(const ChamferDistance<T>& args, int64_t b) {
  using I = Int<T>;
  using V = Vec<T>;
  constexpr int W = kLanes<T>, kRows = 32, kHeld = W == 16 ? 4 : 2, kSpan = 128;
  const int64_t a_size = args.a.length(b), b_size = args.b.length(b);
  // The padding's distances are infinite or NaN, and lose to every real one.
  const Columns<T> a_columns(args.a, b, kRows, infinity<T>()),
      b_columns(args.b, b, 64, infinity<T>());
  const auto a_points = a_columns.view(), b_points = b_columns.view();
  const auto from_a = matches_of(args.from_a, args.a, b);
  const V far = splat(infinity<T>());
  const Buffer<T> b_best(b_size);
  const Buffer<I> b_block(b_size);
  std::fill_n(b_best.get(), round_up(b_size, 64), infinity<T>());
  std::fill_n(b_block.get(), round_up(b_size, 64), 0);

  for (int64_t block = 0; block < a_size; block += kRows) {
    V a_least[kRows], a_best[kRows];
    Vec<I> a_span[kRows] = {};
    for (int r = 0; r < kRows; ++r) a_least[r] = a_best[r] = far;
    for (int64_t span = 0; span < b_size; span += kSpan) {
      for (int64_t j = span; j < min(span + kSpan, b_size); j += kHeld * W) {
        Vec3<V> held[kHeld];
        V b_least[kHeld];
        for (int v = 0; v < kHeld; ++v) {
          held[v] = b_points.points(j + v * W);
          b_least[v] = far;
        }
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          const auto p = splat(a_points.point(block + r));
          V least = a_least[r];
          for (int v = 0; v < kHeld; ++v) {
            const V d = squared_distance(held[v], p);
            least = min(least, d);
            if (kBoth) b_least[v] = min(b_least[v], d);
          }
          a_least[r] = least;
        }
        for (int v = 0; kBoth && v < kHeld; ++v) {
          const int64_t at = j + v * W;
          const V best = load(&b_best[at]);
          store(&b_block[at], b_least[v] < best ? splat<I>(block) : load(&b_block[at]));
          store(&b_best[at], min(best, b_least[v]));
        }
      }
      for (int r = 0; r < kRows; ++r) {
        a_span[r] = a_least[r] < a_best[r] ? splat<I>(span) : a_span[r];
        a_best[r] = a_least[r];
      }
    }
    for (int r = 0; r < min<int64_t>(kRows, a_size - block); ++r) {
      const T distance = from_a.distances[block + r] = lane_min(a_best[r]);
      const I span = lane_min(a_best[r] == splat(distance) ? a_span[r] : splat<I>(b_size));
      from_a.indices[block + r] =
          recover<kSpan>(b_points, span, a_points.point(block + r), distance);
    }
  }
  if (!kBoth) return;
  const auto from_b = matches_of(args.from_b, args.b, b);
  for (int64_t j = 0; j < b_size; ++j) {
    from_b.distances[j] = b_best[j];
    from_b.indices[j] = recover<kRows>(a_points, b_block[j], b_points.point(j), b_best[j]);
  }
}

template <class T>
void match_by_trees(const ChamferDistance<T>& args, int64_t b, int threads) {
  const TreePair<T> trees(args.a, args.b, b, threads);
  for (int side = 0; side < args.directions; ++side) {
    const auto out = side ? matches_of(args.from_b, args.b, b) : matches_of(args.from_a, args.a, b);
    const T *const own = (side ? args.b : args.a).of(b), *const other =
                                                             (side ? args.a : args.b).of(b);
    search_tree(trees[1 - side], other, trees[side], own, 1, threads, [&] {
      return [out](int64_t i, const Candidates<Int<T>>& found) {
        out.distances[i] = bit_cast<T>(found.keys[0]);
        out.indices[i] = found.indices[0];
      };
    });
  }
}

template <class T>
bool is_usable(const Cloud<T>& cloud, int64_t b) {
  return cloud.length(b) > 0 && are_finite(cloud.of(b), 3 * cloud.length(b));
}

// Roots and reduces one direction's distances, and fills in the rows that have no match.
template <class T>
void finish(const ChamferDistance<T>& args, int64_t b, int side, bool matched) {
  const Cloud<T>&cloud = side ? args.b : args.a, &other = side ? args.a : args.b;
  const auto out = matches_of(side ? args.from_b : args.from_a, cloud, b);
  const int64_t size = cloud.length(b);
  if (!matched) {
    std::fill_n(out.distances, size, not_a_number<T>());
    std::fill_n(out.indices, size, other.length(b) ? 0 : -1);
  }
  std::fill(out.distances + size, out.distances + cloud.span(b), 0);
  std::fill(out.indices + size, out.indices + cloud.span(b), -1);
  if (const int64_t base = other.base(b); base > 0 && other.length(b) > 0)
    for (int64_t i = 0; i < size; ++i) out.indices[i] += base;
  if (!args.squared)
    for (int64_t i = 0; i < size; ++i) out.distances[i] = std::sqrt(out.distances[i]);
  ChamferTotal total = ChamferTotal::none();
  for (int64_t i = 0; i < size; ++i) total.add(out.distances[i], i);
  args.totals[b * args.directions + side] = total.result(args.reduction, size);
  args.worst[b * args.directions + side] = total.worst;
}

}  // namespace

template <class T>
void chamfer_distance(const Context& context, const ChamferDistance<T>& args) {
  for_each_cloud(context, args.batch, args.a, args.b, [&](int64_t b, int threads) {
    const int64_t a_size = args.a.length(b), b_size = args.b.length(b);
    const bool usable = is_usable(args.a, b) && is_usable(args.b, b);
    // For each point, the tree method costs about as much as 120 vectors of distances.
    const bool small = a_size * b_size / kLanes<T> <= 120 * (a_size + b_size) / min(threads, 4);
    if (usable && !small)
      match_by_trees(args, b, threads);
    else if (usable && args.directions == 2)
      match_by_sweeping<true>(args, b);
    else if (usable)
      match_by_sweeping<false>(args, b);
    for (int side = 0; side < args.directions; ++side) finish(args, b, side, usable);
  });
}
RX_INSTANTIATE(chamfer_distance, ChamferDistance)

}  // namespace rx
