// A query sums its own gradient; the points' is scattered.
#pragma once

#include "kernels/knn.h"
#include "portable/contribution.h"

namespace rx {

template <class T>
RX_HOST_DEVICE Contribution<T> knn_pull(const KnnBackward<T>& args, int64_t b, int64_t q,
                                        int64_t edge) {
  const int64_t i = args.indices[edge];
  if (i < 0 || i >= args.search.points.size) return {-1, {}};
  const Vec3<T> offset = args.search.points.point(b, i) - args.search.queries.point(b, q);
  return {i, offset * (2 * args.grad_distances[edge])};
}

template <class T>
void knn_backward(const Context& context, const KnnBackward<T>& args) {
  const int64_t batch = args.search.batch, queries = args.search.queries.size, k = args.search.k;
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
