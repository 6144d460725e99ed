// Jacobi rotations in double, a thread to a matrix. Unlike torch.linalg.eigh, this never waits for
// the GPU, and it gives an orthonormal frame for flat and symmetric shapes too.
#pragma once

#include "kernels.h"

namespace rx {

struct Eigensystem {
  double matrix[3][3];
  Vec3<double> axes[3];

  // Turns axes p and q so that matrix[p][q] becomes 0.
  template <int p, int q>
  RX_SHARED void rotate() {
    constexpr int r = 3 - p - q;
    const double off = matrix[p][q];
    if (off == 0) return;
    const double ratio = (matrix[q][q] - matrix[p][p]) / (2 * off);
    const double t = (ratio < 0 ? -1 : 1) / (magnitude(ratio) + std::sqrt(ratio * ratio + 1));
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
  RX_SHARED void order() {
    if (!(matrix[p][p] < matrix[q][q])) return;
    const double value = matrix[p][p];
    const Vec3<double> axis = axes[p];
    matrix[p][p] = matrix[q][q], axes[p] = axes[q];
    matrix[q][q] = value, axes[q] = axis;
  }
};

template <class T>
void principal_frame(const Context& context, const PrincipalFrame<T>& args) {
  for_each(
      context, args.batch, RX_LAMBDA(int64_t b) {
        constexpr int kSweeps = 6;  // the error is squared by each
        Eigensystem system{{}, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
        for (int i = 0; i < 9; ++i) system.matrix[i / 3][i % 3] = args.covariance[9 * b + i];
        for (int sweep = 0; sweep < kSweeps; ++sweep)
          system.rotate<0, 1>(), system.rotate<0, 2>(), system.rotate<1, 2>();
        system.order<0, 1>(), system.order<1, 2>(), system.order<0, 1>();
        for (int i = 0; i < 3; ++i) {
          const Vec3<double> axis = system.axes[i];
          store_point(args.frame, 3 * b + i, Vec3<T>{T(axis.x), T(axis.y), T(axis.z)});
          args.variances[3 * b + i] = system.matrix[i][i];
        }
      });
}
RX_INSTANTIATE(principal_frame, PrincipalFrame)

}  // namespace rx
