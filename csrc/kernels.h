// The contract between Python and a back end: one struct of arguments and one function per kernel.
//
// Arrays are contiguous and may be empty. Inputs are aligned only to their element. Outputs are new
// tensors, uninitialised, and are written whole. Padding is never read into a result. An index that
// is an input may hold anything, and is checked where it is used.
#pragma once

#include "kernels/ball_query.h"
#include "kernels/bin_pool.h"
#include "kernels/box_frame.h"
#include "kernels/chamfer_distance.h"
#include "kernels/dense_max.h"
#include "kernels/estimate_normals.h"
#include "kernels/farthest_point_sample.h"
#include "kernels/gather.h"
#include "kernels/group.h"
#include "kernels/index.h"
#include "kernels/interpolate.h"
#include "kernels/knn.h"
#include "kernels/lift_pool.h"
#include "kernels/norm_relu.h"
#include "kernels/pool_neighbors.h"
#include "kernels/principal_frame.h"
#include "kernels/upright_features.h"
#include "kernels/voxel_downsample.h"

namespace rx {

// What this back end was compiled for, in words.
const char* describe_build();

}  // namespace rx
