// Sums over the processes that a synchronised batch norm spans.
#pragma once

#include <algorithm>

#include "common/context.h"

namespace rx {

// In place, for memory that is not scratch.
inline void sum_over_ranks(const Context& context, double* sums, int64_t count) {
  if (!context.has_ranks()) return;
  double* const shared = context.scratch<double>(count);
  std::copy_n(sums, count, shared);
  context.sum_over_ranks(shared);
  std::copy_n(shared, count, sums);
}

}  // namespace rx
