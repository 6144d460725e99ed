// Exact distances above three dimensions, laid out like a matrix product.
//
// A block takes 32 queries and 64 points at a time, through shared memory. A warp has four of the
// queries and a lane two of the points, so each query's distances come out one a lane, as a search
// wants them. Summing the squared differences costs twice a product, but needs no second look.
#pragma once

#include "cuda/clouds.cuh"
#include "cuda/tree.cuh"
#include "kernels/cloud.h"

namespace rx {

constexpr int kTileWarps = 8, kQueriesAWarp = 4, kPointsALane = 2;
constexpr int kTileQueries = kTileWarps * kQueriesAWarp, kTilePoints = kPointsALane * kWarp;

// Some consecutive points, of any dimension.
template <class T>
struct PointRows {
  const T* first;
  int count;
  int64_t dimensions;
};

// It lives in shared memory, and the whole block calls it.
template <class T>
class DistanceTile {
 public:
  // [this warp's query, this lane's point]: point p is number p * 32 + lane.
  using Distances = T[kQueriesAWarp][kPointsALane];

  __device__ void measure(const PointRows<T>& queries, const PointRows<T>& points,
                          Distances& distances) {
    T sums[kQueriesAWarp][kPointsALane][kPartialSums] = {};
    for (int64_t start = 0; start < points.dimensions; start += kWarp) {
      __syncthreads();
      stage(queries, start, staged_queries);
      stage(points, start, staged_points);
      __syncthreads();
      const int count = min<int64_t>(points.dimensions - start, kWarp);
#pragma unroll 1
      for (int c = 0; c < count; c += kPartialSums) add_squares(c, sums);
    }
#pragma unroll
    for (int q = 0; q < kQueriesAWarp; ++q)
#pragma unroll
      for (int p = 0; p < kPointsALane; ++p) distances[q][p] = add_partial_sums(sums[q][p]);
  }

 private:
  static constexpr int kVector = 16 / sizeof(T);
  using Vector = Packed<T, kVector>;
  using Row = Vector[kWarp / kVector + 1];  // the spare one avoids bank conflicts

  // 32 coordinates of each row. Zeros, which add nothing, stand for those that are missing.
  template <int kRows>
  static __device__ void stage(const PointRows<T>& rows, int64_t start, Row (&staged)[kRows]) {
    const int rows_left = start + lane_id() < rows.dimensions ? rows.count - warp_id() : 0;
    const T* source = rows.first + (warp_id() * rows.dimensions + start + lane_id());
    T values[kRows / kTileWarps];
#pragma unroll
    for (int i = 0; i < kRows / kTileWarps; ++i) {
      values[i] = i * kTileWarps < rows_left ? *source : 0;
      source += kTileWarps * rows.dimensions;
    }
#pragma unroll
    for (int i = 0; i < kRows / kTileWarps; ++i)
      reinterpret_cast<T*>(staged[i * kTileWarps + warp_id()])[lane_id()] = values[i];
  }

  // The order is sum_of_squares's.
  __device__ void add_squares(int c, T (&sums)[kQueriesAWarp][kPointsALane][kPartialSums]) const {
#pragma unroll
    for (int v = 0; v < kPartialSums / kVector; ++v) {
      Vector points[kPointsALane];
#pragma unroll
      for (int p = 0; p < kPointsALane; ++p)
        points[p] = staged_points[p * kWarp + lane_id()][c / kVector + v];
#pragma unroll
      for (int q = 0; q < kQueriesAWarp; ++q) {
        const Vector query = staged_queries[warp_id() * kQueriesAWarp + q][c / kVector + v];
#pragma unroll
        for (int i = 0; i < kPointsALane * kVector; ++i) {
          const int p = i / kVector, j = i % kVector;
          const T difference = points[p].at[j] - query.at[j];
          T& sum = sums[q][p][v * kVector + j];
          sum = std::fma(difference, difference, sum);
        }
      }
    }
  }

  Row staged_queries[kTileQueries], staged_points[kTilePoints];
};

// One tile of a batch's queries. A whole warp makes it.
template <class T>
struct QueryTile {
  int64_t b, first_row;
  int count, real;  // with padding, and without. Either may be negative

  __device__ QueryTile(const Search<T>& search, int64_t tile) {
    const Cloud<T>& queries = search.queries;
    b = uniform(queries.cloud_of_tile(tile, search.batch, kTileQueries));
    const int64_t first = (tile - queries.first_tile(b, kTileQueries)) * kTileQueries;
    first_row = uniform(queries.first(b) + first);
    count = uniform<int>(min<int64_t>(queries.span(b) - first, kTileQueries));
    real = uniform<int>(min<int64_t>(queries.length(b) - first, kTileQueries));
  }
};

// A block takes one of `parts` of a cloud's points, for a tile of queries. Each query gets a
// collector, `start(row, place in the launch, base of indices)`, on which its whole warp calls
// add(entries), in order of index, and at last end(is_real). An entry that is no neighbour is
// Entry::last().
template <class T, class Start>
__global__ __launch_bounds__(kTileWarps* kWarp,
                             8 / sizeof(T)) void scan_distance_tiles(Search<T> search,
                                                                     int64_t first_tile, int parts,
                                                                     Start start) {
  __shared__ DistanceTile<T> tile;
  for (int64_t b = thread_number(); b < search.batch; b += int64_t{gridDim.x} * blockDim.x) {
    require_sound(search.queries, b, search.batch);
    require_sound(search.points, b, search.batch);
  }
  const QueryTile<T> own(search, first_tile + blockIdx.x / parts);
  if (own.count <= 0) return;
  const int64_t dimensions = search.points.dimensions;
  const PointRows<T> queries{search.queries.xyz + own.first_row * dimensions, own.real, dimensions};
  const int64_t size = own.real > 0 ? search.points.length(own.b) : 0;
  const int64_t each = round_up(ceil_div(size, parts), kTilePoints);
  const uint32_t begin = uniform<uint32_t>(min(blockIdx.x % parts * each, size));
  const uint32_t end = uniform<uint32_t>(min(begin + each, size));
  const int first_query = uniform(warp_id()) * kQueriesAWarp;
  const Key<T> limit = search.limit();

  decltype(start(0, 0, 0)) collectors[kQueriesAWarp];
#pragma unroll
  for (int q = 0; q < kQueriesAWarp; ++q) {
    const int64_t row = own.first_row + min(first_query + q, own.count - 1);
    collectors[q] =
        start(row, int64_t{blockIdx.x} * kTileQueries + first_query + q, search.points.base(own.b));
  }
  for (uint32_t first = begin; first < end; first += kTilePoints) {
    typename DistanceTile<T>::Distances distances;
    tile.measure(queries, {search.points.row(own.b, first), int(end - first), dimensions},
                 distances);
#pragma unroll
    for (int q = 0; q < kQueriesAWarp; ++q) {
      if (first_query + q >= own.real) break;
      Entry<T> entries[kPointsALane];
#pragma unroll
      for (int p = 0; p < kPointsALane; ++p) {
        const Entry<T> entry{first + p * kWarp + lane_id(), distance_key(distances[q][p])};
        entries[p] = entry.index < end && entry.key < limit ? entry : Entry<T>::last();
      }
      collectors[q].add(entries);
    }
  }
#pragma unroll
  for (int q = 0; q < kQueriesAWarp; ++q)
    if (first_query + q < own.count) collectors[q].end(first_query + q < own.real);
}

}  // namespace rx
