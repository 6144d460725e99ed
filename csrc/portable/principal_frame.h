// A team sums each run of points about the cloud's first, in double, so that one pass is accurate.
// Jacobi rotations follow. Unlike torch.linalg.eigh, they never wait for the GPU, and they give an
// orthonormal frame for flat and symmetric shapes too.
#pragma once

#include "kernels/principal_frame.h"

namespace rx {

struct Eigensystem {
  double matrix[3][3];
  Vec3<double> axes[3];

  // Turns axes p and q so that matrix[p][q] becomes 0.
  template <int p, int q>
  RX_HOST_DEVICE void rotate() {
    constexpr int r = 3 - p - q;
    const double off = matrix[p][q];
    if (off == 0) return;
    const double ratio = (matrix[q][q] - matrix[p][p]) / (2 * off);
    const double t = (ratio < 0 ? -1 : 1) / (abs(ratio) + std::sqrt(ratio * ratio + 1));
    const double c = 1 / std::sqrt(t * t + 1), s = t * c, rp = matrix[r][p], rq = matrix[r][q];
    matrix[p][p] -= t * off, matrix[q][q] += t * off;
    matrix[p][q] = matrix[q][p] = 0;
    matrix[r][p] = matrix[p][r] = c * rp - s * rq;
    matrix[r][q] = matrix[q][r] = s * rp + c * rq;
    const Vec3<double> first = axes[p], second = axes[q];
    axes[p] = first * c - second * s, axes[q] = first * s + second * c;
  }

  // For a diagonal matrix: puts the larger of eigenvalues p and q first.
  template <int p, int q>
  RX_HOST_DEVICE void order() {
    if (!(matrix[p][p] < matrix[q][q])) return;
    const double value = matrix[p][p];
    const Vec3<double> axis = axes[p];
    matrix[p][p] = matrix[q][q], axes[p] = axes[q];
    matrix[q][q] = value, axes[q] = axis;
  }
};

// Sums of offsets v: of v itself, of (xx, yy, zz), and of (xy, yz, zx).
struct Scatter {
  Vec3<double> sum, squares, crossed;

  RX_HOST_DEVICE void merge(const Scatter& o) {
    sum = sum + o.sum, squares = squares + o.squares, crossed = crossed + o.crossed;
  }
  static RX_HOST_DEVICE Scatter of(Vec3<double> v) {
    return {v, {v.x * v.x, v.y * v.y, v.z * v.z}, {v.x * v.y, v.y * v.z, v.z * v.x}};
  }
  RX_HOST_DEVICE Scatter over(Team team) const {
    const auto total = [&](Vec3<double> v) {
      return Vec3<double>{team.sum(v.x), team.sum(v.y), team.sum(v.z)};
    };
    return {total(sum), total(squares), total(crossed)};
  }
  // About the mean of the `count` offsets.
  RX_HOST_DEVICE Eigensystem centered(int64_t count) const {
    const double share = 1.0 / max<int64_t>(count, 1);
    const Vec3<double> s = squares - of(sum).squares * share, c = crossed - of(sum).crossed * share;
    return {{{s.x, c.x, c.z}, {c.x, s.y, c.y}, {c.z, c.y, s.z}}, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
  }
};

template <class To, class From>
RX_HOST_DEVICE Vec3<To> convert(Vec3<From> v) {
  return {To(v.x), To(v.y), To(v.z)};
}

template <class T>
void principal_frame(const Context& context, const PrincipalFrame<T>& args) {
  constexpr int64_t kRun = 512;
  const int64_t runs = ceil_div(args.points.size, kRun);
  Scatter* partials = context.scratch<Scatter>(args.batch * runs);
  for_each_team(
      context, args.batch * runs, RX_LAMBDA(Team team, int64_t job) {
        const int64_t b = job / runs, first = job % runs * kRun;
        const int64_t end = min(first + kRun, args.points.length(b));
        const Vec3<double> origin = convert<double>(args.points.point(b, 0));
        Scatter own{};
        for (int64_t i = first + team.rank(); i < end; i += Team::kSize)
          own.merge(Scatter::of(convert<double>(args.points.point(b, i)) - origin));
        own = own.over(team);
        if (team.rank() == 0) partials[job] = own;
      });
  for_each_team(
      context, args.batch, RX_LAMBDA(Team team, int64_t b) {
        constexpr int kSweeps = 6;  // the error is squared by each
        Scatter own{};
        for (int64_t run = team.rank(); run < runs; run += Team::kSize)
          own.merge(partials[b * runs + run]);
        Eigensystem system = own.over(team).centered(args.points.length(b));
        if (team.rank() > 0) return;
        for (int sweep = 0; sweep < kSweeps; ++sweep)
          system.rotate<0, 1>(), system.rotate<0, 2>(), system.rotate<1, 2>();
        system.order<0, 1>(), system.order<1, 2>(), system.order<0, 1>();
        for (int i = 0; i < 3; ++i) {
          store_point(args.frame, 3 * b + i, convert<T>(system.axes[i]));
          args.variances[3 * b + i] = system.matrix[i][i];
        }
      });
}
RX_INSTANTIATE(principal_frame, PrincipalFrame)

}  // namespace rx
