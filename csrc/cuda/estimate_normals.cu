// Normals: a warp sums its neighbours' moments as it finds them, and then a thread a point finds
// the eigenvectors, which would leave all of a warp's lanes but one idle. Floats stay floats
// throughout, since most cards are slow in double precision.
#include "common/covariance.h"
#include "cuda/search.cuh"
#include "kernels/estimate_normals.h"

namespace rx {
namespace {

template <class T>
__device__ Vec3<T> warp_sum_each(Vec3<T> v) {
  return {warp_sum(v.x), warp_sum(v.y), warp_sum(v.z)};
}

// Writes the scatter about the neighbours' mean, so that nothing cancels.
template <class T>
struct ScatterWriter {
  static constexpr Wanted kWanted = Wanted::kNearestByIndex;

  Vec3<T>* moments;  // a query's squares, then its crossed terms

  template <class PointOf>
  __device__ void operator()(const Query<T>& query, const Candidates<T>& found,
                             PointOf point_of) const {
    const auto offset_of = [&](int j) { return point_of(found.indices[j]) - query.point; };
    const Vec3<T> own = lane_id() < found.size ? offset_of(lane_id()) : Vec3<T>{};
    Vec3<T> sum = own;
#pragma unroll 1
    for (int j = kWarp + lane_id(); j < found.size; j += kWarp) sum = sum + offset_of(j);
    const Vec3<T> mean = warp_sum_each(sum) * (T(1) / max(found.size, 1));
    // A query that is not finite may have no neighbours, and still gets NaN.
    auto scatter = Scatter<T>::of(lane_id() < found.size ? own - mean : query.point - query.point);
#pragma unroll 1
    for (int j = kWarp + lane_id(); j < found.size; j += kWarp)
      scatter.merge(Scatter<T>::of(offset_of(j) - mean));
    const Vec3<T> squares = warp_sum_each(scatter.squares),
                  crossed = warp_sum_each(scatter.crossed);
    if (lane_id() < 2) moments[2 * query.row + lane_id()] = lane_id() ? crossed : squares;
  }
};

}  // namespace

template <class T>
void estimate_normals(const Context& context, const EstimateNormals<T>& args) {
  const Cloud<T> queries = args.search.queries;
  const int64_t batch = args.search.batch, rows = queries.rows(batch);
  Vec3<T>* const moments = context.scratch<Vec3<T>>(2 * rows);
  T* const normals = args.normals;
  search_neighbors(context, args.search, ScatterWriter<T>{moments});
  for_each(context, rows, [=] __device__(int64_t row) {
    const bool is_padding =
        queries.lengths && row % queries.size >= queries.length(row / queries.size);
    const Scatter<T> scatter{{}, moments[2 * row], moments[2 * row + 1]};
    store_point(normals, row, is_padding ? Vec3<T>{} : Eigensystem<T>::of(scatter, 1).axes[2]);
  });
}
RX_INSTANTIATE(estimate_normals, EstimateNormals)

}  // namespace rx
