// The covariance of some points, and its eigenvectors by Jacobi rotations. Unlike
// torch.linalg.eigh, those never wait for the GPU, and they give an orthonormal frame for flat and
// symmetric shapes too. S is a double, or on the CPU a vector of them.
#pragma once

#include "common/geometry.h"

namespace rx {

template <class To, class From>
RX_HOST_DEVICE Vec3<To> convert(Vec3<From> v) {
  return {To(v.x), To(v.y), To(v.z)};
}

// Sums of offsets v from a point near them: of v itself, of (xx, yy, zz), and of (xy, yz, zx).
template <class S>
struct Scatter {
  Vec3<S> sum, squares, crossed;

  static RX_HOST_DEVICE Scatter of(Vec3<S> v) {
    return {v, {v.x * v.x, v.y * v.y, v.z * v.z}, {v.x * v.y, v.y * v.z, v.z * v.x}};
  }
  RX_HOST_DEVICE void merge(const Scatter& o) {
    sum = sum + o.sum;
    squares = squares + o.squares;
    crossed = crossed + o.crossed;
  }
};

// The eigenvalues end on the matrix's diagonal, largest first, and the eigenvectors in `axes`.
template <class S>
struct Eigensystem {
  S matrix[3][3];
  Vec3<S> axes[3];

  // Of the scatter about the mean of its `count` offsets.
  static RX_HOST_DEVICE Eigensystem of(const Scatter<S>& scatter, S count) {
    constexpr int kSweeps = 5;  // the error is squared by each
    const S zero{}, one = zero + 1, weight = one / max(count, one);
    const Scatter<S> mean = Scatter<S>::of(scatter.sum);
    const Vec3<S> s = scatter.squares - mean.squares * weight;
    const Vec3<S> c = scatter.crossed - mean.crossed * weight;
    Eigensystem system{{{s.x, c.x, c.z}, {c.x, s.y, c.y}, {c.z, c.y, s.z}},
                       {{one, zero, zero}, {zero, one, zero}, {zero, zero, one}}};
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      system.template rotate<0, 1>();
      system.template rotate<0, 2>();
      system.template rotate<1, 2>();
    }
    system.template order<0, 1>();
    system.template order<1, 2>();
    system.template order<0, 1>();
    return system;
  }

  // Rotates axes p and q so that matrix[p][q] becomes 0.
  template <int p, int q>
  RX_HOST_DEVICE void rotate() {
    constexpr int r = 3 - p - q;
    const S off = matrix[p][q], gap = matrix[q][q] - matrix[p][p], ratio = gap / (2 * off);
    const S tangent = 1 / (abs(ratio) + Math<S>::sqrt(ratio * ratio + 1));
    // Dropping what cannot matter keeps subnormal numbers, which are slow, away.
    const S t = abs(off) <= 1e-30 * abs(gap) ? S{} : ratio < 0 ? -tangent : tangent;
    const S c = 1 / Math<S>::sqrt(t * t + 1), s = t * c, rp = matrix[r][p], rq = matrix[r][q];
    matrix[p][p] -= t * off;
    matrix[q][q] += t * off;
    matrix[p][q] = matrix[q][p] = S{};
    matrix[r][p] = matrix[p][r] = c * rp - s * rq;
    matrix[r][q] = matrix[q][r] = s * rp + c * rq;
    const Vec3<S> first = axes[p], second = axes[q];
    axes[p] = first * c - second * s;
    axes[q] = first * s + second * c;
  }

  // For a diagonal matrix: puts the larger of eigenvalues p and q first.
  template <int p, int q>
  RX_HOST_DEVICE void order() {
    const auto swapped = matrix[p][p] < matrix[q][q];
    const auto exchange = [&](S& a, S& b) {
      const S first = swapped ? b : a;
      b = swapped ? a : b;
      a = first;
    };
    exchange(matrix[p][p], matrix[q][q]);
    exchange(axes[p].x, axes[q].x);
    exchange(axes[p].y, axes[q].y);
    exchange(axes[p].z, axes[q].z);
  }
};

// The scatter of a point's neighbours about it, which is NaN if the point is not finite.
template <class T, class I>
RX_HOST_DEVICE Scatter<double> scatter_about(Vec3<T> point, const T* xyz, const I* indices,
                                             int64_t count) {
  const Vec3<double> origin = convert<double>(point);
  auto scatter = Scatter<double>::of(origin - origin);
  for (int64_t j = 0; j < count; ++j)
    scatter.merge(Scatter<double>::of(convert<double>(load_point(xyz, indices[j])) - origin));
  return scatter;
}

}  // namespace rx
