// Builds a Tree: quantiles, Hilbert keys, one radix sort for the whole batch, then boxes level by
// level.
//
// A grid over the bounding box would put everything in one cell as soon as one point is far away.
// So each axis gets a scale from a sample of the cloud, which keeps proportions in the bulk but
// shortens wide gaps and stretches tight clusters. The order affects speed alone, never a result.
#include "cuda/sort.cuh"
#include "cuda/tree.cuh"

namespace rx {
namespace {

constexpr int kMarks = 256;
constexpr float kWidest = 16, kNarrowest = 1.f / 256;  // a step between marks, in typical steps

// Takes coordinates to [0, 1], linearly between sorted marks.
template <class T>
struct Quantiles {
  T marks[3][kMarks];
  float positions[3][kMarks];

  __device__ float read(int axis, T value) const {
    const T* mark = marks[axis];
    if (!(value > mark[0])) return 0;
    int at = 0;
    for (int step = kMarks / 2; step; step /= 2) at += mark[at + step] <= value ? step : 0;
    if (at == kMarks - 1) return positions[axis][at];
    const float fraction = (value - mark[at]) / (mark[at + 1] - mark[at]);
    return positions[axis][at] + fraction * (positions[axis][at + 1] - positions[axis][at]);
  }
};

// The trees that are built together. Their clouds are numbered through both.
template <class T>
struct Forest {
  Tree<T> first, second;  // the second's batch may be 0

  __device__ Tree<T> tree(bool is_second) const { return is_second ? second : first; }
  RX_HOST_DEVICE int64_t clouds() const { return first.batch + second.batch; }
};

// A block a cloud: a thread for each mark of each axis, then a warp for each axis.
template <class T>
__global__ __launch_bounds__(3 * kMarks) void find_quantiles(Forest<T> forest, Quantiles<T>* all) {
  constexpr int kEach = kMarks / kWarp;
  __shared__ Packed<T, kMarks> samples[3];
  __shared__ T marks[3][kMarks];
  __shared__ int equals[3][kMarks];
  __shared__ float typical[3], lengths[3];
  const bool is_second = blockIdx.x >= forest.first.batch;
  const Cloud<T> cloud = forest.tree(is_second).cloud;
  const int64_t b = blockIdx.x - is_second * forest.first.batch, size = cloud.length(b);
  if (threadIdx.x == 0) require_sound(cloud, b, forest.first.batch);
  Quantiles<T>& quantiles = all[blockIdx.x];
  {
    const uint32_t t = threadIdx.x % kMarks, axis = threadIdx.x / kMarks;
    // The golden ratio keeps the sample out of step with a scanner's rows.
    const Vec3<T> p = size ? cloud.point(b, (uint64_t{t * 0x9e3779b9u} * size) >> 32) : Vec3<T>{};
    const T own = samples[axis].at[t] = is_finite(p) ? p[axis] : 0;
    equals[axis][t] = 0;
    __syncthreads();
    int rank = 0;
#pragma unroll 32
    for (int j = 0; j < kMarks; ++j) rank += samples[axis].at[j] < own;
    rank += atomicAdd(&equals[axis][rank], 1);
    quantiles.marks[axis][rank] = marks[axis][rank] = own;
    __syncthreads();
  }

  const int axis = warp_id() % 3, first = lane_id() * kEach;
  const bool owns_axis = warp_id() < 3;
  float steps[kEach], logs = 0;
  int distinct = 0;
  for (int j = 0; j < kEach; ++j) {
    const T step = marks[axis][first + j] - marks[axis][max(first + j - 1, 0)];
    steps[j] = min<T>(step, 1e30f);
    logs += steps[j] > 0 ? log2f(steps[j]) : 0;
    distinct += steps[j] > 0;
  }
  logs = warp_sum(logs);
  distinct = warp_sum(distinct);
  if (owns_axis && lane_id() == 0)
    typical[axis] = distinct ? exp2f(logs / distinct) * distinct / kMarks : 0;
  __syncthreads();
  const float unit = max(max(typical[0], typical[1]), max(typical[2], 1e-30f));
  constexpr int kTicks = 4096;  // to a typical step, so that integers can be scanned
  int ticks[kEach], mine = 0;
  for (int j = 0; j < kEach; ++j)
    ticks[j] = mine +=
        steps[j] > 0 ? int(kTicks * min(max(steps[j] / unit, kNarrowest), kWidest)) : 0;
  const int before = warp_sum_before(mine);
  if (owns_axis && lane_id() == kWarp - 1) lengths[axis] = before + mine;
  __syncthreads();
  const float longest = max(max(lengths[0], lengths[1]), max(lengths[2], 1.f));
  for (int j = 0; owns_axis && j < kEach; ++j)
    quantiles.positions[axis][first + j] = (before + ticks[j]) / longest;
}

// A cell's place on the Hilbert curve, which unlike Morton's never jumps, so runs have small boxes.
// From the top bit down, the lower bits are mirrored or swapped into the sub-cube's own frame; what
// remains is the place's Gray code.
__device__ inline uint64_t hilbert_key(uint32_t (&cell)[3], int bits) {
  uint64_t gray = 0;
  for (int bit = bits - 1; bit >= 0; --bit) {
    const uint32_t below = (1u << bit) - 1;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const uint32_t set = cell[axis] >> bit & 1,
                     differing = set ? 0 : (cell[0] ^ cell[axis]) & below;
      cell[axis] ^= differing;
      cell[0] ^= set ? below : differing;
      gray = gray << 1 | set;
    }
  }
  for (int shift = 1; shift < 64; shift *= 2) gray ^= gray >> shift;
  return gray;
}

constexpr int kNode = kWarp * kWarp;  // the points under a box of level 1

// A block a node: puts its points in the sorted order, and writes its tiles' boxes and its own.
template <class T>
__global__ __launch_bounds__(kNode) void fill_nodes(Forest<T> forest, int64_t first_nodes,
                                                    const uint32_t* order) {
  __shared__ Bounds<T> tiles[kWarp];
  const bool is_second = blockIdx.x >= first_nodes;
  const Tree<T> tree = forest.tree(is_second);
  const int64_t job = blockIdx.x - is_second * first_nodes;
  const int64_t b = tree.cloud.cloud_of_tile(job, tree.batch, kNode);
  const uint32_t node = job - tree.cloud.first_tile(b, kNode), size = tree.cloud.length(b);
  if (int64_t{node} * kNode >= size) return;
  const CloudTree<T> own = tree.of(b);
  order += is_second * forest.first.cloud.rows(tree.batch) + tree.cloud.first(b);

  const uint32_t slot = node * kNode + threadIdx.x;
  IndexedPoint<T> p = IndexedPoint<T>::padding();
  Bounds<T> bounds = Bounds<T>::empty();
  if (slot < size) {
    p = {tree.cloud.point(b, order[slot]), order[slot]};
    bounds.include({{p.point, p.point}, p.index});
  }
  bounds = warp_bounds(bounds);
  if (int(slot / kWarp) < own.tiles) {
    own.points[slot] = p;
    if (lane_id() == 0) own.bounds[slot / kWarp] = bounds;
  }
  if (lane_id() == 0) tiles[warp_id()] = bounds;
  __syncthreads();
  if (warp_id() > 0 || own.tiles <= kWarp) return;
  bounds = warp_bounds(tiles[lane_id()]);
  if (lane_id() == 0) own.bounds[own.tiles + node] = bounds;
}

// A block a cloud: the boxes above the nodes'.
template <class T>
__global__ __launch_bounds__(kNode) void fill_upper_levels(Forest<T> forest) {
  const bool is_second = blockIdx.x >= forest.first.batch;
  const CloudTree<T> own = forest.tree(is_second).of(blockIdx.x - is_second * forest.first.batch);
  for (auto level = own.above({}); own.count_at(level.number) > kWarp; level = own.above(level)) {
    const int count = own.count_at(level.number);
    Bounds<T>* children = own.bounds + level.start;
    for (int first = warp_id() * kWarp; first < count; first += kNode) {
      const int child = first + lane_id();
      const Bounds<T> bounds = warp_bounds(child < count ? children[child] : Bounds<T>::empty());
      if (lane_id() == 0) children[count + first / kWarp] = bounds;
    }
    __syncthreads();
  }
}

}  // namespace

template <class T>
void Tree<T>::fill(const Context& context, const Tree& first, const Tree* second) {
  const Forest<T> forest{first, second ? *second : Tree{}};
  const int64_t batch = first.batch, first_rows = first.cloud.rows(batch);
  const int64_t second_rows = second ? second->cloud.rows(batch) : 0;
  if (first_rows + second_rows == 0) return;
  Quantiles<T>* quantiles = context.scratch<Quantiles<T>>(forest.clouds());
  launch(context, find_quantiles<T>, forest.clouds(), 3 * kMarks, forest, quantiles);

  // The sort takes a pass for each byte. Surfaces, and clusters still more, leave most cells empty,
  // so there are many more cells than points.
  const int cloud_bits = bits_for(forest.clouds());
  const int wanted_bits = max(2 * bits_for(max(first_rows, second_rows) / batch) - 5, 12);
  const int key_bits = min<int>(round_up(cloud_bits + min(wanted_bits, 42), 8), 64);
  const int curve_bits = key_bits - cloud_bits, axis_bits = ceil_div(curve_bits, 3);
  Pairs pairs(context, first_rows + second_rows);
  for_each(context, pairs.count, [=] __device__(int64_t at) {
    const bool is_second = at >= first_rows;
    const Cloud<T> cloud = forest.tree(is_second).cloud;
    const int64_t row = at - is_second * first_rows, b = cloud.cloud_of(row, batch);
    const int64_t i = row - cloud.first(b), number = is_second * batch + b;
    uint64_t key = (uint64_t{1} << curve_bits) - 1;  // the sort is stable, so padding stays last
    if (i < cloud.length(b)) {
      const Vec3<T> p = load_point(cloud.xyz, row);
      uint32_t cell[3];
#pragma unroll
      for (int axis = 0; axis < 3; ++axis)
        cell[axis] =
            max(0.f, min(1.f, quantiles[number].read(axis, p[axis]))) * ((1 << axis_bits) - 1);
      key = hilbert_key(cell, axis_bits) >> (3 * axis_bits - curve_bits);
    }
    pairs.keys[at] = uint64_t(number) << curve_bits | key;
    pairs.values[at] = i;
  });
  pairs.sort(context, key_bits);

  const int64_t first_nodes = first.cloud.tiles(batch, kNode);
  const int64_t second_nodes = second ? second->cloud.tiles(batch, kNode) : 0;
  launch(context, fill_nodes<T>, first_nodes + second_nodes, kNode, forest, first_nodes,
         pairs.values);
  if (max(first.cloud.size, forest.second.cloud.size) > kWarp * kNode)
    launch(context, fill_upper_levels<T>, forest.clouds(), kNode, forest);
}

template struct Tree<float>;
template struct Tree<double>;

}  // namespace rx
