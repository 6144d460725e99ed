// Builds a Tree: each node cuts its largest range until it has kFan, and threads share subtrees.
#include "cpu/tree.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "cpu/parallel.h"
#include "cpu/partition.h"

namespace rx {

// A node has more than kLeaf points and either kFan children or only leaves, which bounds their
// number. Pages that stay untouched cost nothing.
template <class T>
Tree<T>::Tree(int64_t size, int leaf_size, char* memory)
    : leaf_size_(leaf_size), size_(size), half_(round_up(size, 64) + 48) {
  constexpr int64_t kHeaderBytes = 64;
  const int64_t nodes_at = kHeaderBytes + 4 * stride() * sizeof(T);
  const int64_t most_nodes = half_ / (kFan - 1) + half_ / kLeaf + 1;
  if (!memory) memory = owned_.emplace(nodes_at + most_nodes * sizeof(Node)).get();
  header_ = reinterpret_cast<Header*>(memory);
  points_ = reinterpret_cast<T*>(memory + kHeaderBytes);
  indices_ = reinterpret_cast<I*>(column(3));
  nodes_ = reinterpret_cast<Node*>(memory + nodes_at);
}

template <class T>
Tree<T>::Tree(const char* memory, int64_t size) : Tree(size, kLeaf, const_cast<char*>(memory)) {
  if (header_->signature != signature())
    throw std::invalid_argument("this index was not built from these points on this processor");
}

template <class T>
Tree<T>::Tree(const Cloud<T>& cloud, int64_t b, int threads, int leaf_size, char* memory)
    : Tree(cloud.length(b), leaf_size, memory) {
  new (header_) Header{signature(), {1}, {0}};
  const int64_t size = size_;
  if (size < kLeastToShare) threads = 1;
  parallel_ranges(threads, size, kLeastToShare, [&](int64_t begin, int64_t end) {
    const T* __restrict const xyz = cloud.of(b);
    T* __restrict const x = column(0), * __restrict const y = column(1), * __restrict const z = column(2);
    for (int64_t i = begin; i < end; ++i) {
      const Vec3<T> p = load_point(xyz, i);
      // Holes that no finite query can tell apart become one point, whose ties are cheap.
      const bool has_nan = (p.x != p.x) | (p.y != p.y) | (p.z != p.z), finite = is_finite(p);
      const T hole = has_nan ? not_a_number<T>() : infinity<T>();
      x[i] = finite ? p.x : hole;
      y[i] = finite ? p.y : hole;
      z[i] = finite ? p.z : hole;
    }
    std::iota(indices_ + begin, indices_ + end, I(begin));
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

// NaN points stay out of the box, unless there are no others. Their distances come last, so its
// bound still holds.
template <class T>
auto Tree<T>::measure(int64_t first, int64_t size) const -> Range {
  constexpr int W = kLanes<T>;
  const auto points = view().from(first);
  const I* const indices = indices_ + first;
  Vec3<Vec<T>> low = splat(Vec3<T>{infinity<T>(), infinity<T>(), infinity<T>()}),
               high = low * splat<T>(-1);
  Vec<I> lowest = splat<I>(std::numeric_limits<int32_t>::max());
  const auto include = [&](const Vec3<Vec<T>>& p, Vec<I> index) {
    low = each_min(low, p);
    high = each_max(high, p);
    lowest = min(lowest, index);
  };
  if (size < W)
    for (int64_t i = 0; i < size; ++i) include(splat(points.point(i)), splat(indices[i]));
  else
    for (int64_t i = 0; i < size; i += W)
      include(points.points(min(i, size - W)), load(indices + min(i, size - W)));
  Box<T> box = box_of_lanes<T>(low, high);
  if (box.low.x > box.high.x) box.low = box.high = box.low * not_a_number<T>();
  return {first, size, box, int32_t(lane_min(lowest))};
}

// A value above the box's low side and at most its high side, so that neither half is empty.
template <class T>
T Tree<T>::choose_cut(const Range& range, int axis) const {
  const T low = range.box.low[axis], high = range.box.high[axis];
  // Near the leaves, the middle gives plumper boxes, and a bad cut costs little.
  const T cut = range.size <= 8 * kLeaf ? low / 2 + high / 2
                                        : sampled_median(column(axis) + range.first, range.size);
  return cut <= low ? std::nextafter(low, high) : cut <= high ? cut : high;
}

template <class T>
auto Tree<T>::split(const Range& range) -> std::array<Range, 2> {
  int axis = -1;
  T longest = 0;
  for (int a = 0; a < 3; ++a) {
    const T side = range.box.high[a] - range.box.low[a];
    axis = side > longest ? a : axis;
    longest = max(longest, side);
  }
  if (axis < 0) {  // all one point
    const int64_t half = range.size / 2;
    return {measure(range.first, half), measure(range.first + half, range.size - half)};
  }

  const T cut = choose_cut(range, axis);
  const int64_t to = range.first + (range.first < half_ ? half_ : -half_);
  const int64_t below = partition(column(axis), cut, range.first, range.size, to, column(0),
                                  column(1), column(2), indices_);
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
    largest[0] = halves[0];
    largest[1] = halves[1];
  }
  Node& node = nodes_[task.node] = {};
  node.children = count;
  for (int c = 0; c < count; ++c) {
    const Range& range = ranges[c];
    for (int a = 0; a < 3; ++a) {
      node.low[a][c] = range.box.low[a];
      node.high[a][c] = range.box.high[a];
    }
    node.size[c] = range.size;
    node.lowest[c] = range.lowest;
    node.first[c] = range.size > leaf_size_ ? header_->node_count++ : range.first;
    if (range.size > leaf_size_) more.push_back({node.first[c], task.depth + 1, range});
  }
  for (int64_t depth = header_->depth; depth < task.depth;)
    header_->depth.compare_exchange_weak(depth, task.depth);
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
