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

RX_PENDING(voxelize, Voxelize)
RX_PENDING(voxel_centroids, VoxelCentroids)

}  // namespace rx
