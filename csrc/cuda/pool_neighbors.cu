// A layer's neighbours and their pooling in one call.
#include "kernels/pool_neighbors.h"

namespace rx {

template <class T>
void pool_neighbors(const Context& context, const PoolNeighbors<T>& args) {
  group_and_then_pool(context, args, [&](int64_t bytes) { return context.scratch<char>(bytes); });
}
RX_INSTANTIATE(pool_neighbors, PoolNeighbors)

}  // namespace rx
