// Search above three dimensions, where no tree helps. A matrix product in 16-bit integers proposes
// candidates, and exact distances rank them.
#pragma once

#include "cpu/candidates.h"
#include "cpu/quantized_cloud.h"

namespace rx {

// Takes a block of queries past the cloud, a chunk of points at a time.
template <class T>
class ProductScanner {
 public:
  using I = Int<T>;
  using Grid = QuantizedCloud<T>;
  static constexpr int kTile = 6, kBlock = 8 * kTile, kChunk = 1024;

  explicit ProductScanner(const Grid& grid)
      : grid_(grid), words_(kBlock * grid.pairs), scores_(kTile * kChunk), near_(kChunk) {}

  // Calls visit(i) for each of up to kBlock queries and each chunk, with the chunks in order. visit
  // may call the two functions below.
  template <class Visit>
  void scan(const T* queries, int count, Visit visit) {
    int32_t half_norms[kBlock];
    for (int i = 0; i < round_up(count, kTile); ++i) {
      const T* const query = i < count && grid_.scale ? queries + i * grid_.dimensions : nullptr;
      half_norms[i] = grid_.quantize(query, -grid_.scale, &words_[i * grid_.pairs]);
    }
    for (first_ = 0; first_ < grid_.size; first_ += kChunk) {
      length_ = min<int64_t>(kChunk, grid_.size - first_);
      for (int i = 0; i < count; ++i) {
        if (i % kTile == 0 && grid_.scale) multiply(&words_[i * grid_.pairs]);
        query_ = queries + i * grid_.dimensions;
        half_norm_ = half_norms[i];
        row_ = &scores_[i % kTile * kChunk];
        visit(i);
      }
    }
  }

  // A squared distance that at least k of the chunk's points are within, or infinity.
  double reach_of(int64_t k) {
    if (half_norm_ == Grid::kUnknown || k > length_) return infinity<double>();
    // The k-th least of some groups' minima, by bisection.
    const int padded = round_up(length_, kPanel), groups = min<int>(round_up(3 * k, W), padded);
    int32_t* const minima = near_.get();
    Vec<int32_t> least = splat(Grid::kUnknown), most = -least;
    for (int g = 0; g < groups; g += W) {
      Vec<int32_t> own = load(row_ + g);
      for (int i = g + groups; i < padded; i += groups) own = min(own, load(row_ + i));
      store(minima + g, own);
      least = min(least, own);
      most = max(most, own);
    }
    int64_t low = lane_min(least), high = lane_max(most);
    while (low < high) {
      const int32_t middle = (low + high) >> 1;
      int count = 0;
      for (int g = 0; g < groups; g += W)
        count += __builtin_popcount(bits_of(load(minima + g) <= splat(middle)));
      high = count >= k ? middle : high;
      low = count >= k ? low : middle + 1;
      if (uint64_t(count - k) <= 1) break;
    }
    return high == Grid::kUnknown ? infinity<double>() : grid_.most_distance(high + half_norm_);
  }

  // Appends the chunk's points whose key is below `limit`, in index order. Those farther than the
  // squared distance `reach` may be left out.
  void collect(double reach, I limit, Candidates<I>& found) {
    const int32_t most = half_norm_ == Grid::kUnknown ? Grid::kUnknown : grid_.most_score(reach);
    int32_t* const near = near_.get();
    int count = 0;
    if (most == Grid::kUnknown) {
      for (; count < length_; ++count) near[count] = count;
    } else {
      const Vec<int32_t> bound = splat(most - half_norm_);
      const int32_t* const row = row_;
      Vec<int32_t> index = lane_numbers<int32_t>();
      for (int i = 0, length = length_; i < length; i += W) {
        const uint32_t inside = bits_of(load(row + i) <= bound);
        store(near + count, compress_lanes(index, inside));
        count += __builtin_popcount(inside);
        index += W;
      }
    }
    const int64_t dimensions = grid_.dimensions;
    I *const keys = found.keys.get(), *const indices = found.indices.get();
    int64_t size = found.size;
    for (int j = 0; j < count; ++j) {
      const int64_t index = first_ + near[j];
      const I key =
          distance_key(row_distance(grid_.points + index * dimensions, query_, dimensions));
      keys[size] = key;
      indices[size] = index;
      size += key < limit;
    }
    found.size = size;
  }

 private:
  static constexpr int W = Grid::W, kVectors = Grid::kVectors, kPanel = Grid::kPanel;

  // A tile's scores, less their queries' half norms. Its words are negated already.
  __attribute__((noinline)) void multiply(const int32_t* words) {
    const int64_t pairs = grid_.pairs;
    for (int at = 0; at < length_; at += kPanel) {
      const int32_t* panel = &grid_.panels[(first_ + at) * pairs];
      Vec<int32_t> sums[kTile][kVectors];
#pragma GCC unroll 24
      for (int s = 0; s < kTile * kVectors; ++s)
        sums[s / kVectors][s % kVectors] = load(&grid_.half_norms[first_ + at + s % kVectors * W]);
      int64_t pair = 0;
      do {
#pragma GCC unroll 24
        for (int s = 0; s < kTile * kVectors; ++s) {
          const int r = s / kVectors, v = s % kVectors;
          sums[r][v] += dot_pairs(splat(words[r * pairs + pair]), load(panel + v * W));
        }
        panel += kPanel;
      } while (++pair < pairs);
      int32_t* const scores = &scores_[at];
#pragma GCC unroll 24
      for (int s = 0; s < kTile * kVectors; ++s)
        store(scores + s / kVectors * kChunk + s % kVectors * W, sums[s / kVectors][s % kVectors]);
    }
  }

  const Grid& grid_;
  Buffer<int32_t> words_, scores_, near_;
  // The chunk and the query that are being visited.
  int64_t first_ = 0;
  int length_ = 0;
  const T* query_ = nullptr;
  const int32_t* row_ = nullptr;
  int32_t half_norm_ = 0;
};

// Calls make_body()(scanner, first query, count) for blocks that cover cloud b's real queries.
template <class T, class MakeBody>
void scan_by_product(const Search<T>& search, int64_t b, int threads, MakeBody make_body) {
  constexpr int64_t kTile = ProductScanner<T>::kTile, kBlock = ProductScanner<T>::kBlock;
  const QuantizedCloud<T> grid(search, b, threads);
  const int64_t count = search.queries.length(b), grain = 65536 / (grid.size * kTile + 1);
  parallel_ranges(threads, ceil_div(count, kTile), grain, [&](int64_t begin, int64_t end) {
    ProductScanner<T> scanner(grid);
    auto body = make_body();
    const int64_t stop = min(end * kTile, count);
    for (int64_t q = begin * kTile; q < stop; q += kBlock) body(scanner, q, min(kBlock, stop - q));
  });
}

}  // namespace rx
