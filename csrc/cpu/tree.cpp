// Builds a Tree: each node cuts its largest range until it has kFan, and threads share subtrees.
#include "cpu/tree.h"

#include <algorithm>
#include <limits>

#include "cpu/parallel.h"
#include "cpu/partition.h"

namespace rx {

// A node has more than kLeaf points and either kFan children or only leaves, which bounds their
// number. Pages that stay untouched cost nothing.
template <class T>
Tree<T>::Tree(const Cloud<T>& cloud, int64_t b, int threads, int leaf_size)
    : leaf_size_(leaf_size),
      half_(round_up(cloud.length(b), 64) + 48),
      points_(slots()),
      indices_(slots()),
      nodes_(half_ / (kFan - 1) + half_ / kLeaf) {
  const int64_t size = cloud.length(b);
  if (size < kLeastToShare) threads = 1;
  parallel_ranges(threads, size, kLeastToShare, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) points_.set(i, cloud.point(b, i)), indices_[i] = i;
  });
  std::vector<Task> level{{0, 0, measure(0, size)}};
  while (!level.empty()) {
    // Level by level until there are subtrees for every thread, then each to the bottom.
    const bool finish = int64_t(level.size()) >= 4 * threads;
    std::vector<std::vector<Task>> below(level.size());
    parallel_for(threads, level.size(), [&](int64_t i) {
      build_node(level[i], below[i]);
      while (finish && !below[i].empty()) {
        const Task task = below[i].back();
        below[i].pop_back();
        build_node(task, below[i]);
      }
    });
    level.clear();
    for (const auto& tasks : below) level.insert(level.end(), tasks.begin(), tasks.end());
  }
}

// NaN coordinates stay out of the box. Their distances come last, so its bound still holds.
template <class T>
auto Tree<T>::measure(int64_t first, int64_t size) const -> Range {
  constexpr int W = kLanes<T>;
  const auto points = view().from(first);
  const I* const indices = indices_.get() + first;
  Vec3<Vec<T>> low = splat(Vec3<T>{infinity<T>(), infinity<T>(), infinity<T>()}),
               high = low * splat<T>(-1);
  Vec<I> lowest = splat<I>(std::numeric_limits<int32_t>::max());
  const auto include = [&](const Vec3<Vec<T>>& p, Vec<I> index) {
    low = each_min(low, p), high = each_max(high, p), lowest = min(lowest, index);
  };
  if (size < W)
    for (int64_t i = 0; i < size; ++i) include(splat(points.point(i)), splat(indices[i]));
  else
    for (int64_t i = 0; i < size; i += W)
      include(points.points(min(i, size - W)), load(indices + min(i, size - W)));
  return {first, size, box_of_lanes<T>(low, high), int32_t(lane_min(lowest))};
}

// A value above the box's low side and at most its high side, so that neither half is empty.
template <class T>
T Tree<T>::choose_cut(const Range& range, int axis) const {
  const T low = range.box.low[axis], high = range.box.high[axis];
  // Near the leaves, the middle gives plumper boxes, and a bad cut costs little.
  const T cut = range.size <= 8 * kLeaf
                    ? low / 2 + high / 2
                    : sampled_median(points_.axis(axis) + range.first, range.size);
  return cut <= low ? std::nextafter(low, high) : cut <= high ? cut : high;
}

template <class T>
auto Tree<T>::split(const Range& range) -> std::array<Range, 2> {
  int axis = -1;
  T longest = 0;
  for (int a = 0; a < 3; ++a)
    if (const T side = range.box.high[a] - range.box.low[a]; side > longest)
      longest = side, axis = a;
  if (axis < 0) {  // all one point
    const int64_t half = range.size / 2;
    return {measure(range.first, half), measure(range.first + half, range.size - half)};
  }

  const T cut = choose_cut(range, axis);
  const int64_t to = range.first + (range.first < half_ ? half_ : -half_);
  const int64_t below =
      partition(points_.axis(axis), cut, range.first, range.size, to, points_.axis(0),
                points_.axis(1), points_.axis(2), indices_.get());
  return {measure(to, below), measure(to + below, range.size - below)};
}

template <class T>
void Tree<T>::build_node(const Task& task, std::vector<Task>& more) {
  Range ranges[kFan] = {task.range};
  int count = 1;
  for (; count < kFan; ++count) {
    Range* largest = std::max_element(
        ranges, ranges + count, [](const Range& a, const Range& b) { return a.size < b.size; });
    if (largest->size <= leaf_size_) break;
    std::copy_backward(largest + 1, ranges + count, ranges + count + 1);
    const auto halves = split(*largest);
    largest[0] = halves[0], largest[1] = halves[1];
  }
  Node& node = nodes_[task.node] = {};
  node.children = count;
  for (int c = 0; c < count; ++c) {
    const Range& range = ranges[c];
    for (int a = 0; a < 3; ++a)
      node.low[a][c] = range.box.low[a], node.high[a][c] = range.box.high[a];
    node.size[c] = range.size, node.lowest[c] = range.lowest;
    node.first[c] = range.size > leaf_size_ ? node_count_++ : range.first;
    if (range.size > leaf_size_) more.push_back({node.first[c], task.depth + 1, range});
  }
  for (int64_t depth = depth_; depth < task.depth;) depth_.compare_exchange_weak(depth, task.depth);
}

template <class T>
auto Tree<T>::leaves() const -> std::vector<Leaf> {
  std::vector<Leaf> found, stack{{0, leaf_size_ + 1}};
  while (!stack.empty()) {
    const Leaf next = stack.back();
    stack.pop_back();
    if (next.size <= leaf_size_) {
      found.push_back(next);
      continue;
    }
    const Node& at = nodes_[next.first];
    for (int c = at.children - 1; c >= 0; --c)
      stack.push_back({at.first[c], at.size[c], at.box(c)});
  }
  return found;
}

template class Tree<float>;
template class Tree<double>;

}  // namespace rx
