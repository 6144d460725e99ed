// The gradient of common/neighborhood.h's features. One thread takes a query: it finds the
// neighbourhood again, leaves each neighbour's gradient in scratch, and those are then scattered.
#pragma once

#include "kernels/group.h"
#include "portable/contribution.h"

namespace rx {

// Through |v| and the cosine of v with `direction`: returns v's gradient, and adds direction's.
template <class T>
RX_HOST_DEVICE Vec3<T> length_and_cosine_backward(Vec3<T> v, const Neighborhood<T>& n,
                                                  T grad_length, T grad_cosine,
                                                  Vec3<T>& grad_direction) {
  const T inverse = length_of(v, n.negligible).inverse;
  const Vec3<T> unit = v * inverse;
  grad_direction = grad_direction + unit * grad_cosine;
  return unit * grad_length +
         (n.direction - unit * dot(unit, n.direction)) * (grad_cosine * inverse);
}

template <class T>
RX_HOST_DEVICE T sign_of(T a) {
  return T(a > 0) - T(a < 0);
}

// Returns v's gradient, and adds those of direction, of outward and of the axes.
template <class T>
RX_HOST_DEVICE Vec3<T> principal_features_backward(Vec3<T> v, const Neighborhood<T>& n,
                                                   Vec3<T> outward, const T* frame, const T* grad,
                                                   Vec3<T>& grad_direction, Vec3<T>& grad_outward,
                                                   Vec3<T>* grad_axes) {
  const Vec3<T> x = outward + v;
  Vec3<T> grad_x = x * (length_of(x, n.negligible).inverse * grad[10]);
  for (int i = 0; i < 3; ++i) {
    const Vec3<T> axis = load_point(frame, i);
    const T of_x = sign_of(dot(x, axis)) * (grad[4 + i] + grad[7 + i]);
    const T of_query = -sign_of(dot(outward, axis)) * grad[7 + i];
    grad_x = grad_x + axis * of_x;
    grad_outward = grad_outward + axis * of_query;
    grad_axes[i] = grad_axes[i] + x * of_x + outward * of_query;
  }
  grad_outward = grad_outward + grad_x;
  grad_direction = grad_direction + v * grad[11];
  return grad_x + n.direction * grad[11];
}

// Fills grad_offsets[k, 3] for the real slots, and the query's own outputs.
template <class T>
RX_HOST_DEVICE void group_query_backward(const GroupBackward<T>& args, int64_t row,
                                         T* grad_offsets) {
  const Search<T>& search = args.search;
  const int64_t b = search.queries.cloud_of(row, search.batch),
                width = args.frame ? kPrincipalFeatures : kPaperFeatures;
  const int64_t* indices = args.indices + row * search.k;
  const Vec3<T> query = load_point(search.queries.xyz, row);
  const T* const xyz = search.points.indexed(b);

  Vec3<T> sum{}, farthest{};
  int64_t count = 0, last = 0;
  for (; count < search.k && indices[count] >= 0 && indices[count] < search.points.size; ++count) {
    const Vec3<T> v = load_point(xyz, indices[count]) - query;
    const T lead = dot(v, v) - dot(farthest, farthest);
    if (count == 0 || lead > 0 || (lead == 0 && indices[count] < indices[last])) {
      farthest = v;
      last = count;
    }
    sum = sum + v;
  }
  const T inverse_count = T(1) / max<int64_t>(count, 1);
  const Neighborhood<T> n = describe_neighborhood(sum * inverse_count, farthest, Vec3<T>{});

  Vec3<T> grad_reference{}, grad_direction{}, grad_outward{}, grad_axes[3] = {}, grad_query{};
  for (int64_t j = 0; j < count; ++j) {
    const T* grad = args.grad_features + (row * search.k + j) * width;
    const Vec3<T> v = load_point(xyz, indices[j]) - query;
    const Vec3<T> grad_w =
        length_and_cosine_backward(v - n.reference, n, grad[1], grad[3], grad_direction);
    Vec3<T> grad_v = grad_w + length_and_cosine_backward(v, n, grad[0], grad[2], grad_direction);
    if (args.frame)
      grad_v = grad_v + principal_features_backward(v, n, query - load_point(args.center, b),
                                                    args.frame + 9 * b, grad, grad_direction,
                                                    grad_outward, grad_axes);
    grad_reference = grad_reference - grad_w;
    store_point(grad_offsets, j, grad_v);
  }
  grad_reference =
      grad_reference + (grad_direction - n.direction * dot(n.direction, grad_direction)) *
                           length_of(n.reference, n.negligible).inverse;
  const bool from_farthest = length_of(sum * inverse_count, n.negligible).value == 0;
  for (int64_t j = 0; j < count; ++j) {
    const Vec3<T> grad_v = load_point(grad_offsets, j) +
                           grad_reference * (from_farthest ? T(j == last) : inverse_count);
    store_point(grad_offsets, j, grad_v);
    grad_query = grad_query - grad_v;
  }
  store_point(args.grad_queries, row, grad_query + grad_outward);
  if (!args.frame) return;
  store_point(args.grad_pose, 4 * row, grad_outward * T(-1));
  for (int i = 0; i < 3; ++i) store_point(args.grad_pose, 4 * row + 1 + i, grad_axes[i]);
}

template <class T>
void group_backward(const Context& context, const GroupBackward<T>& args) {
  const int64_t batch = args.search.items(), queries = args.search.queries.size, k = args.search.k;
  const int64_t size = args.search.points.size;
  T* grad_offsets = context.scratch<T>(3 * batch * queries * k);
  for_each(
      context, batch * queries,
      RX_LAMBDA(int64_t row) { group_query_backward(args, row, grad_offsets + 3 * row * k); });
  for_each(context, 3 * batch * size, RX_LAMBDA(int64_t i) { args.grad_points[i] = 0; });
  scatter_points(
      context, batch, queries * k, size, args.grad_points, RX_LAMBDA(int64_t b, int64_t e) {
        const int64_t edge = b * queries * k + e, i = args.indices[edge];
        return Contribution<T>{i, i < 0 ? Vec3<T>{} : load_point(grad_offsets, edge)};
      });
}
RX_INSTANTIATE(group_backward, GroupBackward)

}  // namespace rx
