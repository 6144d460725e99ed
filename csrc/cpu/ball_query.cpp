// Ball queries: search_in_ball.h finds the points, and these Sinks write or count them.
#include "kernels/ball_query.h"
#include "cpu/search_in_ball.h"

namespace rx {
namespace {

template <class T>
class BallWriter {
 public:
  using I = Int<T>;
  static constexpr bool kOrdered = true;

  BallWriter(const BallQuery<T>& args, int64_t b)
      : args_(args),
        first_row_(args.search.queries.first(b)),
        real_queries_(args.search.queries.length(b)),
        base_(args.search.points.base(b)),
        limit_(args.search.limit()) {}

  int64_t wanted(int64_t q) const { return args_.slot_count(first_row_ + q); }

  int64_t take(int64_t q, int64_t found, Vec3<T> query, const OrderedPoints<T> ordered) const {
    constexpr int kStep = OrderedPoints<T>::kStep, kRoom = 256;
    const auto center = splat(query);
    const Vec<I> limit = splat(limit_);
    I keys[kRoom + kStep], indices[kRoom + kStep];
    for (int64_t i = 0, most = wanted(q); i < ordered.size && found < most;) {
      int64_t count = 0;
      for (const int64_t enough = min<int64_t>(most - found, kRoom);
           i < ordered.size && count < enough; i += kStep)
        for (int j = 0; j < kStep; j += kLanes<T>) {
          const Vec<I> key =
              distance_keys<T>(squared_distance(ordered.points.points(i + j), center));
          const uint32_t inside = bits_of(key < limit);
          store(keys + count, compress_lanes(key, inside));
          store(indices + count, compress_lanes(load(ordered.indices + i + j), inside));
          count += __builtin_popcount(inside);
        }
      found = write(q, found, keys, indices, count);
    }
    return found;
  }

  int64_t take(int64_t q, int64_t found, const Candidates<I>& inside) const {
    return write(q, found, inside.keys.get(), inside.indices.get(), inside.size);
  }

  void finish(int64_t q, int64_t found) const {
    const int64_t at = args_.first_slot(first_row_ + q) + found, spare = wanted(q) - found;
    std::fill_n(args_.distances + at, spare, q < real_queries_ ? infinity<T>() : 0);
    std::fill_n(args_.indices + at, spare, -1);
  }

 private:
  RX_HOST_DEVICE int64_t write(int64_t q, int64_t found, const I* keys, const I* indices,
                               int64_t count) const {
    const int64_t at = args_.first_slot(first_row_ + q) + found, base = base_;
    count = min(count, wanted(q) - found);
    if (count > 0) memcpy(args_.distances + at, keys, count * sizeof(T));
    int64_t* __restrict const out = args_.indices + at;
    for (int64_t j = 0; j < count; ++j) out[j] = base + indices[j];
    return found + count;
  }

  const BallQuery<T>& args_;
  int64_t first_row_, real_queries_, base_;
  I limit_;
};

template <class T>
struct BallCounter {
  using I = Int<T>;
  static constexpr bool kOrdered = false;

  int64_t* counts;
  I limit;

  int64_t wanted(int64_t) const { return std::numeric_limits<int64_t>::max(); }

  int64_t take(int64_t, int64_t found, Vec3<T> query, const OrderedPoints<T> ordered) const {
    const auto center = splat(query);
    Vec<I> count{};
    for (int64_t i = 0; i < ordered.size; i += kLanes<T>)
      count -= distance_keys<T>(squared_distance(ordered.points.points(i), center)) < splat(limit);
    return found + lane_sum(count);
  }

  int64_t take(int64_t, int64_t found, const Candidates<I>& inside) const {
    return found + inside.size;
  }

  void finish(int64_t q, int64_t found) const { counts[q] = found; }
};

}  // namespace

template <class T>
void ball_query(const Context& context, const BallQuery<T>& args) {
  search_balls(context, args.search, [&](int64_t b) { return BallWriter<T>(args, b); });
}
RX_INSTANTIATE(ball_query, BallQuery)

template <class T>
void radius_count(const Context& context, const RadiusCount<T>& args) {
  const Search<T>& search = args.search;
  search_balls(context, search, [&](int64_t b) {
    return BallCounter<T>{args.counts + search.queries.first(b), Int<T>(search.limit())};
  });
}
RX_INSTANTIATE(radius_count, RadiusCount)

}  // namespace rx
