#pragma once

#include "kernels/cloud.h"

namespace rx {

// The eigensystem of the sum of (x - mean) (x - mean)^T over a cloud, largest eigenvalue first.
template <class T>
struct PrincipalFrame {
  Arguments* call;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_cloud<T>(call, batch);
  T* center = call->tensor<T>("center", {batch, 3});   // the mean, or 0 for an empty cloud
  T* frame = call->tensor<T>("frame", {batch, 3, 3});  // an axis a row
  T* variances = call->tensor<T>("variances", {batch, 3});
};
RX_KERNEL(principal_frame, PrincipalFrame);

}  // namespace rx
