#pragma once

#include "kernels/cloud.h"

namespace rx {

// Each point's distance starts at infinity and falls to squared_distance(point, sample) where that
// is less (so never to NaN); a sample's own becomes -1. The next sample has the largest, then the
// lowest index. Slots past a cloud's length hold -1.
template <class T>
struct FarthestPointSample {
  Arguments* call;
  int64_t batch = read_batch(call);
  Cloud<T> points = read_cloud<T>(call, batch, {}, Dimensions::kThreeOrMore);
  int64_t count = call->integer("count");  // with "slots", the largest of the clouds' counts
  Slots slots = read_slots(call, batch, count);
  int64_t start = call->integer("start");
  const int64_t* starts = call->optional<int64_t>("starts", {batch});  // they override `start`
  int64_t* indices = slots.starts ? call->tensor<int64_t>("indices", {slots.capacity})
                                  : call->tensor<int64_t>("indices", {batch, count});

  RX_HOST_DEVICE int64_t first_slot(int64_t b) const { return slots.first(b); }
  RX_HOST_DEVICE int64_t slot_count(int64_t b) const { return slots.count(b); }
  // The first sample, counted within its cloud.
  RX_HOST_DEVICE int64_t first(int64_t b) const {
    return clamp(starts ? starts[b] : start, 0, points.length(b) - 1);
  }
};
RX_KERNEL(farthest_point_sample, FarthestPointSample);

}  // namespace rx
