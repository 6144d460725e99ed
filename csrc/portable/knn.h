// A query sums its own gradient; the points' is scattered.
#pragma once

#include "kernels/knn.h"
#include "portable/contribution.h"

namespace rx {

template <class T>
RX_HOST_DEVICE Contribution<T> knn_pull(const KnnBackward<T>& args, int64_t b, int64_t q,
                                        int64_t edge) {
  const Search<T>& search = args.search;
  const int64_t i = args.indices[edge];
  if (i < 0 || i >= search.points.size) return {-1, {}};
  const Vec3<T> offset = load_point(search.points.xyz, b * search.points.size + i) -
                         load_point(search.queries.xyz, b * search.queries.size + q);
  return {i, offset * (2 * args.grad_distances[edge])};
}

// Above three dimensions, a team takes a query and its members the coordinates.
template <class T>
void knn_backward_by_rows(const Context& context, const KnnBackward<T>& args) {
  const Cloud<T> queries = args.search.queries, points = args.search.points;
  const int64_t batch = args.search.items(), k = args.search.k, dimensions = points.dimensions;
  const auto pull = RX_LAMBDA(int64_t b, int64_t edge, int64_t c) {
    const T offset = points.xyz[(b * points.size + args.indices[edge]) * dimensions + c] -
                     queries.xyz[edge / k * dimensions + c];
    return offset * (2 * args.grad_distances[edge]);
  };
  for_each_team(
      context, batch * queries.size, RX_LAMBDA(Team team, int64_t row) {
        T* __restrict const out = args.grad_queries + row * dimensions;
        for (int64_t c = team.rank(); c < dimensions; c += Team::kSize) out[c] = 0;
        for (int64_t edge = row * k, b = row / queries.size; edge < (row + 1) * k; ++edge) {
          if (args.indices[edge] < 0 || args.indices[edge] >= points.size) continue;
          for (int64_t c = team.rank(); c < dimensions; c += Team::kSize)
            out[c] -= pull(b, edge, c);
        }
      });
  scatter_rows<true>(
      context, batch, queries.size * k, points.size, dimensions, args.grad_points,
      RX_LAMBDA(int64_t edge, int64_t) { return args.indices[edge]; }, pull);
}

template <class T>
void knn_backward(const Context& context, const KnnBackward<T>& args) {
  if (args.search.points.dimensions > 3) return knn_backward_by_rows(context, args);
  const int64_t batch = args.search.items(), queries = args.search.queries.size, k = args.search.k;
  const int64_t size = args.search.points.size;
  for_each(
      context, batch * queries, RX_LAMBDA(int64_t row) {
        Vec3<T> sum{};
        for (int64_t j = 0, b = row / queries; j < k; ++j)
          sum = sum - knn_pull(args, b, row - b * queries, row * k + j).value;
        store_point(args.grad_queries, row, sum);
      });
  for_each(context, 3 * batch * size, RX_LAMBDA(int64_t i) { args.grad_points[i] = 0; });
  scatter_points(
      context, batch, queries * k, size, args.grad_points,
      RX_LAMBDA(int64_t b, int64_t e) { return knn_pull(args, b, e / k, b * queries * k + e); });
}
RX_INSTANTIATE(knn_backward, KnnBackward)

}  // namespace rx
