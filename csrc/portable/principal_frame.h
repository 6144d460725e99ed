// A team sums each run of points about the cloud's first, in double, so that one pass is accurate.
#pragma once

#include "common/covariance.h"
#include "kernels/principal_frame.h"

namespace rx {

RX_HOST_DEVICE Scatter<double> sum_over(Team team, const Scatter<double>& own) {
  const auto total = [&](Vec3<double> v) {
    return Vec3<double>{team.sum(v.x), team.sum(v.y), team.sum(v.z)};
  };
  return {total(own.sum), total(own.squares), total(own.crossed)};
}

template <class T>
void principal_frame(const Context& context, const PrincipalFrame<T>& args) {
  constexpr int64_t kRun = 512;
  const Cloud<T> points = args.points;
  check_ptr(context, points, args.batch);
  const int64_t runs = points.tiles(args.batch, kRun);
  auto* const partials = context.scratch<Scatter<double>>(runs);
  for_each_team(
      context, runs, RX_LAMBDA(Team team, int64_t run) {
        const int64_t b = points.cloud_of_tile(run, args.batch, kRun);
        const int64_t first = (run - points.first_tile(b, kRun)) * kRun;
        const int64_t end = min(first + kRun, points.length(b));
        if (first < 0 || first >= end) return;
        const T* const xyz = points.of(b);
        const Vec3<double> origin = convert<double>(load_point(xyz, 0));
        Scatter<double> own{};
        for (int64_t i = first + team.rank(); i < end; i += Team::kSize)
          own.merge(Scatter<double>::of(convert<double>(load_point(xyz, i)) - origin));
        own = sum_over(team, own);
        if (team.rank() == 0) partials[run] = own;
      });
  for_each_team(
      context, args.batch, RX_LAMBDA(Team team, int64_t b) {
        const int64_t length = points.length(b);
        Scatter<double> own{};
        for (int64_t run = team.rank(); run * kRun < length; run += Team::kSize)
          own.merge(partials[points.first_tile(b, kRun) + run]);
        own = sum_over(team, own);
        if (team.rank() > 0) return;
        const Vec3<double> center =
            length ? convert<double>(points.point(b, 0)) + own.sum * (1.0 / length) : own.sum;
        store_point(args.center, b, convert<T>(center));
        const auto system = Eigensystem<double>::of(own, length);
        for (int i = 0; i < 3; ++i) {
          store_point(args.frame, 3 * b + i, convert<T>(system.axes[i]));
          args.variances[3 * b + i] = system.matrix[i][i];
        }
      });
}
RX_INSTANTIATE(principal_frame, PrincipalFrame)

}  // namespace rx
