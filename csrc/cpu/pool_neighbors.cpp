// A layer's neighbours and their pooling in one call, which spares a small input most of its
// Python.
#include "kernels/pool_neighbors.h"

#include <optional>

#include "cpu/buffer.h"

namespace rx {

template <class T>
void pool_neighbors(const Context& context, const PoolNeighbors<T>& args) {
  std::optional<Buffer<char>> room;
  group_and_then_pool(context, args, [&](int64_t bytes) { return room.emplace(bytes).get(); });
}
RX_INSTANTIATE(pool_neighbors, PoolNeighbors)

}  // namespace rx
