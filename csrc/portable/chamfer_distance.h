// One team reduces the pairs' totals. Backward, each point writes the gradient of its own distance,
// and the opposite is scattered to its match.
#pragma once

#include "kernels/chamfer_distance.h"
#include "portable/contribution.h"

namespace rx {

template <class T>
RX_HOST_DEVICE T pair_total(const ChamferDistanceReduce<T>& args, int64_t b) {
  const T first = args.totals[b * args.directions];
  if (args.directions == 1) return first;
  const T second = args.totals[2 * b + 1];
  return args.larger ? max(first, second) : first + second;  // they are NaN together
}

template <class T>
void chamfer_distance_reduce(const Context& context, const ChamferDistanceReduce<T>& args) {
  for_each_team(
      context, 1, RX_LAMBDA(Team team, int64_t) {
        const Reduction reduction = args.reduction;
        ChamferTotal all = ChamferTotal::none();
        int64_t ties = 0;
        // A team can only add, so for a maximum each member looks at every pair.
        for (int64_t b = 0; reduction == Reduction::kMax && b < args.batch; ++b) {
          const T total = pair_total(args, b);
          ties = total > all.largest ? 1 : ties + (total == all.largest);
          all.add(total, b);
        }
        team.sync();
        double sum = 0;
        for (int64_t b = team.rank(); b < args.batch; b += Team::kSize) {
          const T total = pair_total(args, b);
          T derivative = reduction == Reduction::kMean ? T(1) / args.batch : 1;
          if (reduction == Reduction::kMax) derivative = T(total == all.largest) / ties;
          if (reduction == Reduction::kNone) args.result[b] = total;
          T* sides = args.totals + b * args.directions;
          if (args.larger && sides[0] == sides[1]) derivative /= 2;
          for (int side = 0; side < args.directions; ++side)
            sides[side] = args.larger && sides[side] < total ? 0 : derivative;
          sum += total;
        }
        all.sum = team.sum(sum);
        if (team.rank() > 0 || reduction == Reduction::kNone) return;
        *args.result = reduction == Reduction::kSum ? all.sum : all.result(reduction, args.batch);
      });
}
RX_INSTANTIATE(chamfer_distance_reduce, ChamferDistanceReduce)

// The gradient that row i of one side's item sends to its match. A packed batch is one item.
template <class T>
RX_HOST_DEVICE Contribution<T> chamfer_pull(const ChamferDistanceBackward<T>& args, int side,
                                            int64_t item, int64_t i) {
  const ChamferDistance<T>& forward = args.forward;
  if (side >= forward.directions) return {-1, {}};
  const Cloud<T> own = side ? forward.b : forward.a, other = side ? forward.a : forward.b;
  const Matches<T> matches = side ? forward.from_b : forward.from_a;
  const int64_t b = own.ptr ? own.cloud_of(i, forward.batch) : item;
  const int64_t at = item * own.size + i, total = b * forward.directions + side;
  const int64_t match = matches.indices[at];
  if (match < 0 || match >= other.size) return {-1, {}};

  const T* per_point = side ? args.grad_from_b : args.grad_from_a;
  T grad = per_point ? per_point[at] : 0;
  if (args.grad_result &&
      (forward.reduction != Reduction::kMax || forward.worst[total] == i - own.base(b))) {
    const T of_total = args.grad_result[args.per_pair ? b : 0] * forward.totals[total];
    grad += forward.reduction == Reduction::kMean ? of_total / own.length(b) : of_total;
  }
  const T distance = matches.distances[at];
  // A NaN distance gives a NaN gradient, and a zero one has none.
  const T slope = distance == 0 ? 0 : !forward.squared ? 1 / distance : distance > 0 ? 2 : distance;
  return {match, (load_point(other.xyz, item * other.size + match) - load_point(own.xyz, at)) *
                     (grad * slope)};
}

template <class T>
void chamfer_distance_backward(const Context& context, const ChamferDistanceBackward<T>& args) {
  const int64_t batch = args.forward.items(), a_size = args.forward.a.size,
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
RX_INSTANTIATE(chamfer_distance_backward, ChamferDistanceBackward)

}  // namespace rx
