#pragma once

#include "kernels/cloud.h"

namespace rx {

// The eigensystem of the sum of (x - mean) (x - mean)^T over a cloud, largest eigenvalue first.
template <class T>
struct PrincipalFrame {
  Arguments* call;
  int64_t batch = call->size("points", 0);
  Cloud<T> points = read_cloud<T>(call, "points", "lengths", batch);
  T* frame = call->tensor<T>("frame", {batch, 3, 3});  // an axis a row
  T* variances = call->tensor<T>("variances", {batch, 3});
};
RX_KERNEL(principal_frame, PrincipalFrame);

}  // namespace rx
