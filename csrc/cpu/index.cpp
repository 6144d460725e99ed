// An Index keeps the Tree of each cloud that is large enough to gain from one.
#include "kernels/index.h"
#include "cpu/clouds.h"
#include "cpu/query_runs.h"

namespace rx {

template <class T>
int64_t index_bytes(int64_t batch, const Cloud<T>& points) {
  return points.size < Tree<T>::kLeastToStore ? 0 : points.rows(batch) * Tree<T>::kBytesPerPoint;
}
template int64_t index_bytes(int64_t, const Cloud<float>&);
template int64_t index_bytes(int64_t, const Cloud<double>&);

template <class T>
void build_index(const Context& context, const BuildIndex<T>& args) {
  const Cloud<T>& points = args.points;
  for_each_cloud(context, args.batch, points, points, [&](int64_t b, int threads) {
    if (char* const memory = stored_tree(args.trees, points, b))
      Tree<T>(points, b, threads, Tree<T>::kLeaf, memory);
  });
}
RX_INSTANTIATE(build_index, BuildIndex)

}  // namespace rx
