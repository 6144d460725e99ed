// Normals: knn lists the neighbours, and a thread finds each point's eigenvectors from them. A warp
// that did so as it searched would leave all lanes but one idle.
#include "common/covariance.h"
#include "cuda/launch.cuh"
#include "kernels/estimate_normals.h"
#include "kernels/knn.h"

namespace rx {

template <class T>
void estimate_normals(const Context& context, const EstimateNormals<T>& args) {
  const Search<T> search = args.search;
  const int64_t rows = search.queries.rows(search.batch), k = search.k;
  int64_t* const neighbors = context.scratch<int64_t>(rows * k);
  knn(context, Knn<T>{nullptr, search, context.scratch<T>(rows * k), neighbors});
  for_each(context, rows, [=] __device__(int64_t row) {
    const int64_t b = search.queries.cloud_of(row, search.batch);
    if (row - search.queries.first(b) >= search.queries.length(b))
      return store_point(args.normals, row, Vec3<T>{});
    const int64_t* const own = neighbors + row * k;
    int64_t count = 0;
    while (count < k && own[count] >= 0 && own[count] < search.points.size) ++count;
    const T* const xyz = search.points.indexed(b);
    const auto scatter = scatter_about(load_point(search.queries.xyz, row), xyz, own, count);
    store_point(args.normals, row, convert<T>(Eigensystem<double>::of(scatter, count).axes[2]));
  });
}
RX_INSTANTIATE(estimate_normals, EstimateNormals)

}  // namespace rx
