// TEMPORARY: each of these goes as its kernel arrives, and then this file.
#include "cuda/launch.cuh"
#include "kernels.h"

namespace rx {

#define RX_PENDING(name, Struct)                      \
  template <class T>                                  \
  void name(const Context&, const Struct<T>&) {       \
    throw std::logic_error("no CUDA kernel: " #name); \
  }                                                   \
  RX_INSTANTIATE(name, Struct)

RX_PENDING(ball_query, BallQuery)
RX_PENDING(radius_count, RadiusCount)
RX_PENDING(build_index, BuildIndex)

template <class T>
int64_t index_bytes(int64_t, const Cloud<T>&) {
  return 0;
}
template int64_t index_bytes(int64_t, const Cloud<float>&);
template int64_t index_bytes(int64_t, const Cloud<double>&);

RX_PENDING(voxelize, Voxelize)
RX_PENDING(voxel_centroids, VoxelCentroids)

}  // namespace rx
