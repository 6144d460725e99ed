// Each point writes the gradient of its own distance, and the opposite is scattered to its match.
#pragma once

#include "kernels.h"
#include "portable/contribution.h"

namespace rx {

// The gradient that point i of one side sends to its match.
template <class T>
RX_SHARED Contribution<T> chamfer_pull(const ChamferBackward<T>& args, int side, int64_t b,
                                       int64_t i) {
  const Chamfer<T>& forward = args.forward;
  if (side >= forward.directions) return {-1, {}};
  const Cloud<T> own = side ? forward.b : forward.a, other = side ? forward.a : forward.b;
  const Matches<T> matches = side ? forward.from_b : forward.from_a;
  const int64_t at = b * own.size + i, total = b * forward.directions + side;
  const int64_t match = matches.indices[at];
  if (match < 0) return {-1, {}};

  const T* per_point = side ? args.grad_from_b : args.grad_from_a;
  T grad = per_point ? per_point[at] : 0;
  if (args.grad_totals && forward.reduction == Reduction::kMean)
    grad += args.grad_totals[total] / own.length(b);
  else if (args.grad_totals && (forward.reduction == Reduction::kSum || forward.worst[total] == i))
    grad += args.grad_totals[total];
  const T distance = matches.distances[at];
  // A NaN distance gives a NaN gradient, and a zero one has none.
  const T slope = distance == 0 ? 0 : !forward.squared ? 1 / distance : distance > 0 ? 2 : distance;
  return {match, (other.point(b, match) - own.point(b, i)) * (grad * slope)};
}

template <class T>
void chamfer_backward(const Context& context, const ChamferBackward<T>& args) {
  const int64_t batch = args.forward.batch, a_size = args.forward.a.size,
                b_size = args.forward.b.size;
  for_each(
      context, batch * (a_size + b_size), RX_LAMBDA(int64_t i) {
        const int side = i >= batch * a_size;
        const int64_t at = side ? i - batch * a_size : i, size = side ? b_size : a_size;
        store_point(side ? args.grad_b : args.grad_a, at,
                    chamfer_pull(args, side, at / size, at % size).value * T(-1));
      });
  for (int side = 0; side < args.forward.directions; ++side)
    scatter_points(
        context, batch, side ? b_size : a_size, side ? a_size : b_size,
        side ? args.grad_a : args.grad_b,
        RX_LAMBDA(int64_t b, int64_t i) { return chamfer_pull(args, side, b, i); });
}
RX_INSTANTIATE(chamfer_backward, ChamferBackward)

}  // namespace rx
