#pragma once

#include "kernels/cloud.h"

namespace rx {

// Rotates `start` to maximise the fourth powers of the unit offsets from each point to its
// neighbours. An index outside the cloud is no neighbour.
template <class T>
struct BoxFrame {
  Arguments* call;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_cloud<T>(call, batch);
  int64_t k = call->size("neighbors", 2);
  const int64_t* neighbors =
      call->tensor<int64_t>("neighbors", {points.items(batch), points.size, k});
  const T* start = call->tensor<T>("start", {batch, 3, 3});  // an axis a row
  T* frame = call->tensor<T>("frame", {batch, 3, 3});
};
RX_KERNEL(box_frame, BoxFrame);

}  // namespace rx
