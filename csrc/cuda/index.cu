// An index is a Tree in the caller's tensor, or nothing for clouds that are quicker to scan.
#include "cuda/search.cuh"
#include "kernels/index.h"

namespace rx {

template <class T>
int64_t index_bytes(int64_t batch, const Cloud<T>& points) {
  return can_use_tree(batch, points) ? Tree<T>::bytes(batch, points) : 0;
}
template int64_t index_bytes(int64_t, const Cloud<float>&);
template int64_t index_bytes(int64_t, const Cloud<double>&);

template <class T>
void build_index(const Context& context, const BuildIndex<T>& args) {
  if (can_use_tree(args.batch, args.points))
    Tree<T>::fill(context, Tree<T>::in(args.trees, args.batch, args.points));
}
RX_INSTANTIATE(build_index, BuildIndex)

}  // namespace rx
