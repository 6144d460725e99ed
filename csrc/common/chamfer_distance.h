// The Chamfer distance's reduction over one cloud's points.
#pragma once

#include "common/geometry.h"

namespace rx {

enum class Reduction : int64_t { kMean, kSum, kMax, kNone };

// A partial reduction. Merge partials in a fixed order, and the result is repeatable.
struct ChamferTotal {
  double sum, largest;
  int64_t worst;  // where `largest` is; of equals, the lowest index

  static RX_HOST_DEVICE ChamferTotal none() { return {0, -1, -1}; }
  RX_HOST_DEVICE void merge(const ChamferTotal& other) {
    sum += other.sum;
    if (other.largest > largest || (other.largest == largest && other.worst < worst)) {
      largest = other.largest;
      worst = other.worst;
    }
  }
  RX_HOST_DEVICE void add(double distance, int64_t i) { merge({distance, distance, i}); }

  // NaN when there were no points or a distance was NaN.
  RX_HOST_DEVICE double result(Reduction reduction, int64_t count) const {
    if (count == 0 || sum != sum) return not_a_number<double>();
    return reduction == Reduction::kMax   ? largest
           : reduction == Reduction::kSum ? sum
                                          : sum / count;
  }
};

}  // namespace rx
