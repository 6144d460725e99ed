// Builds a Tree: quantiles, Hilbert keys, one radix sort for the whole batch, then boxes level by
// level.
//
// A grid over the bounding box would put everything in one cell as soon as one point is far away.
// So each axis gets a ruler from a sample of the cloud, which keeps proportions in the bulk but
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
    const float share = (value - mark[at]) / (mark[at + 1] - mark[at]);
    return positions[axis][at] + share * (positions[axis][at + 1] - positions[axis][at]);
  }
};

// A block a cloud: a thread for each mark, then a warp for each axis.
template <class T>
__global__ __launch_bounds__(kMarks) void find_quantiles(Cloud<T> cloud, Quantiles<T>* all) {
  constexpr int kEach = kMarks / kWarp;
  __shared__ T samples[3][kMarks], marks[3][kMarks];
  __shared__ float typical[3], lengths[3];
  const int64_t b = blockIdx.x, size = cloud.length(b);
  const int t = threadIdx.x;
  // The golden ratio keeps the sample out of step with a scanner's rows.
  Vec3<T> p = size ? cloud.point(b, (uint64_t{t * 0x9e3779b9u} * size) >> 32) : Vec3<T>{};
  if (!is_finite(p)) p = {};
  for (int axis = 0; axis < 3; ++axis) samples[axis][t] = p[axis];
  __syncthreads();
  for (int axis = 0; axis < 3; ++axis) {
    int rank = 0;
    for (int j = 0; j < kMarks; ++j)
      rank += samples[axis][j] < p[axis] || (samples[axis][j] == p[axis] && j < t);
    all[b].marks[axis][rank] = marks[axis][rank] = p[axis];
  }
  __syncthreads();

  const int axis = warp_id() % 3, first = lane_id() * kEach;
  const bool owns_axis = warp_id() < 3;
  float steps[kEach], logs = 0;
  int distinct = 0;
  for (int j = 0; j < kEach; ++j) {
    const T step = marks[axis][first + j] - marks[axis][max(first + j - 1, 0)];
    steps[j] = min<T>(step, 1e30f);
    if (steps[j] > 0) logs += log2f(steps[j]), ++distinct;
  }
  logs = warp_sum(logs), distinct = warp_sum(distinct);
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
    all[b].positions[axis][first + j] = (before + ticks[j]) / longest;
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

template <class T>
__device__ Bounds<T> warp_bounds(Bounds<T> own) {
  const Box<T>& box = own.box;
  return {{{warp_min(box.low.x), warp_min(box.low.y), warp_min(box.low.z)},
           {warp_max(box.high.x), warp_max(box.high.y), warp_max(box.high.z)}},
          warp_min(own.lowest)};
}

}  // namespace

template <class T>
Tree<T> Tree<T>::build(const Context& context, int64_t batch, const Cloud<T>& cloud) {
  const int64_t size = cloud.size;
  Tree tree{};
  tree.tiles = parents_of(size);
  for (int count = tree.tiles; tree.stride += count, count > kWarp;) count = parents_of(count);
  tree.points = context.scratch<IndexedPoint<T>>(batch * tree.tiles * kWarp);
  tree.bounds = context.scratch<Bounds<T>>(batch * tree.stride);

  Quantiles<T>* quantiles = context.scratch<Quantiles<T>>(batch);
  launch(context, find_quantiles<T>, batch, kMarks, cloud, quantiles);
  const int bits = min(size <= 1 << 16   ? 10
                       : size <= 1 << 19 ? 13
                                         : 16,
                       (63 - bits_for(batch)) / 3);
  Pairs pairs(context, batch * size);
  for_each(context, batch * size, [=] __device__(int64_t at) {
    const int64_t b = at / size, i = at - b * size;
    uint64_t key = (uint64_t{1} << 3 * bits) - 1;  // the sort is stable, so padding stays last
    if (i < cloud.length(b)) {
      const Vec3<T> p = cloud.point(b, i);
      uint32_t cell[3];
#pragma unroll
      for (int axis = 0; axis < 3; ++axis)
        cell[axis] = max(0.f, min(1.f, quantiles[b].read(axis, p[axis]))) * ((1 << bits) - 1);
      key = hilbert_key(cell, bits);
    }
    pairs.keys[at] = uint64_t(b) << 3 * bits | key, pairs.values[at] = i;
  });
  pairs.sort(context, 3 * bits + bits_for(batch));

  for_each(context, batch * tree.tiles * kWarp, [=] __device__(int64_t at) {
    const int64_t b = at / kWarp / tree.tiles, slot = at - b * tree.tiles * kWarp;
    IndexedPoint<T> own{{}, kNoIndex};
    Bounds<T> bounds = Bounds<T>::empty();
    if (slot < cloud.length(b)) {
      const uint32_t index = pairs.values[b * size + slot];
      own = {cloud.point(b, index), index};
      bounds.include({{own.point, own.point}, index});
    }
    tree.points[at] = own;
    bounds = warp_bounds(bounds);
    if (lane_id() == 0) tree.bounds[b * tree.stride + slot / kWarp] = bounds;
  });
  for (int start = 0, count = tree.tiles; count > kWarp;
       start += count, count = parents_of(count)) {
    const int parents = parents_of(count);
    for_each(context, batch * parents * kWarp, [=] __device__(int64_t at) {
      const int64_t b = at / kWarp / parents, child = at - b * parents * kWarp;
      Bounds<T>* level = tree.bounds + b * tree.stride + start;
      const Bounds<T> bounds = warp_bounds(child < count ? level[child] : Bounds<T>::empty());
      if (lane_id() == 0) level[count + child / kWarp] = bounds;
    });
  }
  return tree;
}

template struct Tree<float>;
template struct Tree<double>;

}  // namespace rx
