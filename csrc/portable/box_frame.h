// One pass sums the fourth moments of the unit offsets, a team to each run of points. The sweeps
// then need only those: in the plane of two axes, with z = u + iv, the best rotation is a quarter
// of the argument of the sum of z^4.
#pragma once

#include "kernels/box_frame.h"
#include "portable/principal_frame.h"

namespace rx {

// The sums of products of two of (xx, yy, zz, xy, yz, zx): a symmetric matrix's lower triangle.
template <class T>
struct FourthMoments {
  static constexpr int kTerms = 6, kSize = 21;
  T sums[kSize];

  RX_HOST_DEVICE void add_direction(Vec3<T> v) {
    const T squared_length = dot(v, v);
    if (squared_length == 0) return;
    const Vec3<T> w = v * (1 / squared_length);
    const T terms[kTerms] = {v.x * w.x, v.y * w.y, v.z * w.z, v.x * w.y, v.y * w.z, v.z * w.x};
    for (int i = 0; i < kTerms; ++i)
      for (int j = 0; j <= i; ++j) sums[i * (i + 1) / 2 + j] += terms[i] * terms[j];
  }

  // The sum over the directions d of (a . d) (b . d) (c . d) (e . d).
  RX_HOST_DEVICE T contract(Vec3<T> a, Vec3<T> b, Vec3<T> c, Vec3<T> e) const {
    T left[kTerms], right[kTerms];
    expand(a, b, left);
    expand(c, e, right);
    T total = 0;
    for (int i = 0; i < kTerms; ++i)
      for (int j = 0; j <= i; ++j)
        total += sums[i * (i + 1) / 2 + j] * (left[i] * right[j] + (j < i) * left[j] * right[i]);
    return total;
  }

  // The coefficient of each term in (a . d) (b . d).
  static RX_HOST_DEVICE void expand(Vec3<T> a, Vec3<T> b, T (&out)[kTerms]) {
    out[0] = a.x * b.x;
    out[1] = a.y * b.y;
    out[2] = a.z * b.z;
    out[3] = a.x * b.y + a.y * b.x;
    out[4] = a.y * b.z + a.z * b.y;
    out[5] = a.z * b.x + a.x * b.z;
  }

  // Takes any vector to the unit one at half its angle. Zero has angle 0.
  static RX_HOST_DEVICE void halve_angle(T& x, T& y) {
    const T size = max(abs(x), abs(y));
    const T a = size == 0 ? 1 : x / size, b = size == 0 ? 0 : y / size;
    const T length = std::sqrt(a * a + b * b);
    x = a >= 0 ? length + a : abs(b);
    y = a >= 0 ? b : b < 0 ? a - length : length - a;
    const T inverse = 1 / std::sqrt(x * x + y * y);
    x *= inverse;
    y *= inverse;
  }

  RX_HOST_DEVICE void rotate_to_maximum(Vec3<T>& u, Vec3<T>& v) const {
    const T real = contract(u, u, u, u) - 6 * contract(u, u, v, v) + contract(v, v, v, v);
    const T imaginary = 4 * (contract(u, u, u, v) - contract(u, v, v, v));
    T cosine = real, sine = imaginary;
    halve_angle(cosine, sine);
    halve_angle(cosine, sine);
    const Vec3<T> rotated = u * cosine + v * sine;
    v = v * cosine - u * sine;
    u = rotated;
  }
};

template <class T>
void box_frame(const Context& context, const BoxFrame<T>& args) {
  constexpr int64_t kRun = 32;
  const Cloud<T> points = args.points;
  const int64_t runs = points.tiles(args.batch, kRun);
  FourthMoments<T>* partials = context.scratch<FourthMoments<T>>(runs);
  for_each_team(
      context, runs, RX_LAMBDA(Team team, int64_t job) {
        const int64_t b = points.cloud_of_tile(job, args.batch, kRun), length = points.length(b);
        const int64_t first = max<int64_t>(job - points.first_tile(b, kRun), 0) * kRun,
                      base = points.base(b);
        const T* const xyz = points.of(b);
        FourthMoments<T> own{};
        for (int64_t i = first + team.rank(); i < min(first + kRun, length); i += Team::kSize) {
          const int64_t* neighbors = args.neighbors + (points.first(b) + i) * args.k;
          const Vec3<T> point = load_point(xyz, i);
          for (int64_t slot = 0; slot < args.k; ++slot)
            if (const int64_t j = neighbors[slot]; j >= base && j < base + length)
              own.add_direction(load_point(xyz, j - base) - point);
        }
        for (T& sum : own.sums) sum = team.sum(sum);
        if (team.rank() == 0) partials[job] = own;
      });
  for_each_team(
      context, args.batch, RX_LAMBDA(Team team, int64_t b) {
        constexpr int kSweeps = 6;
        FourthMoments<double> moments{};
        for (int64_t run = team.rank(); run * kRun < points.length(b); run += Team::kSize)
          for (int i = 0; i < moments.kSize; ++i)
            moments.sums[i] += partials[points.first_tile(b, kRun) + run].sums[i];
        for (double& sum : moments.sums) sum = team.sum(sum);
        if (team.rank() > 0) return;
        Vec3<double> axes[3];
        for (int i = 0; i < 3; ++i) axes[i] = convert<double>(load_point(args.start, 3 * b + i));
        for (int sweep = 0; sweep < kSweeps; ++sweep) {
          moments.rotate_to_maximum(axes[0], axes[1]);
          moments.rotate_to_maximum(axes[0], axes[2]);
          moments.rotate_to_maximum(axes[1], axes[2]);
        }
        for (int i = 0; i < 3; ++i) store_point(args.frame, 3 * b + i, convert<T>(axes[i]));
      });
}
RX_INSTANTIATE(box_frame, BoxFrame)

}  // namespace rx
