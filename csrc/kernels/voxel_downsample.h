#pragma once

#include "kernels/cloud.h"

namespace rx {

// Numbers the cells (common/voxel.h) that hold a point, through the batch, in order of their first
// points. The batch is packed, or is one cloud.
template <class T>
struct Voxelize {
  Arguments* call;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_unpadded_cloud();
  double size = call->real("size");
  int64_t* voxels = call->tensor<int64_t>("voxels", {points.size});
  int64_t* voxel_ptr = call->tensor<int64_t>("voxel_ptr", {batch + 1});

  Cloud<T> read_unpadded_cloud() const {
    const Cloud<T> cloud = read_cloud<T>(call, batch);
    call->require(cloud.items(batch) == 1 && !cloud.lengths, "the points are not padded");
    return cloud;
  }
};
RX_KERNEL(voxelize, Voxelize);

// Sums are in double. A point whose voxel is out of range is skipped.
template <class T>
struct VoxelCentroids {
  Arguments* call;
  int64_t size = call->size("points", 0);
  int64_t count = call->size("centroids", 0);
  const T* points = call->tensor<T>("points", {size, 3});
  const int64_t* voxels = call->tensor<int64_t>("voxels", {size});
  T* centroids = call->tensor<T>("centroids", {count, 3});
  int64_t* counts = call->tensor<int64_t>("counts", {count});
};
RX_KERNEL(voxel_centroids, VoxelCentroids);

}  // namespace rx
