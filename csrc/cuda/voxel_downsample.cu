// Voxels, with no sort. A hash table finds each cell's first point, and counting the first points
// before that one gives the voxel's number.
#include "common/voxel.h"
#include "cuda/clouds.cuh"
#include "cuda/sort.cuh"
#include "cuda/warp.cuh"
#include "kernels/voxel_downsample.h"

namespace rx {
namespace {

constexpr uint32_t kEmpty = 0xffffffffu;
constexpr int kSection = kWarp * kWarp;  // the points that one block counts

// Compared by its bits, since most cards are slow at float64.
struct alignas(16) CloudCell {
  Cell cell;
  int64_t cloud;

  __device__ bool operator==(const CloudCell& o) const {
    const auto same = [](double a, double b) {
      return bit_cast<int64_t>(a) == bit_cast<int64_t>(b);
    };
    return same(cell.x, o.cell.x) & same(cell.y, o.cell.y) & same(cell.z, o.cell.z) &
           (cloud == o.cloud);
  }
  __device__ uint32_t hash() const { return hash_of(cell) + uint32_t(cloud) * 0x9e3779b9u; }
};

// Open addressing. A slot holds the lowest index yet seen in its cell.
struct CellTable {
  const CloudCell* cells;  // of each point
  uint32_t* slots;
  uint32_t mask;

  __device__ uint32_t insert(uint32_t i) const {
    const CloudCell own = cells[i];
    for (uint32_t slot = own.hash() & mask;; slot = (slot + 1) & mask) {
      const uint32_t occupant = atomicCAS(slots + slot, kEmpty, i);
      if (occupant == kEmpty) return slot;
      if (!(cells[occupant] == own)) continue;
      if (i < occupant) atomicMin(slots + slot, i);
      return slot;
    }
  }
};

// Which points are the first of their cells, and how many such come before each.
struct FirstPoints {
  struct alignas(8) Word {
    uint32_t bits, before;  // 32 points, and the count in their section before them
  };
  Word* words;
  uint32_t* sections;  // each one's count, then the count before it

  __device__ uint32_t before(uint32_t i) const {
    const Word word = words[i / kWarp];
    return sections[i / kSection] + word.before + __popc(word.bits & ((1u << i % kWarp) - 1));
  }
};

// Turns each point's slot into its cell's first point.
__global__ __launch_bounds__(kSection) void mark_first_points(int64_t size, CellTable table,
                                                              int64_t* of_points,
                                                              FirstPoints firsts) {
  __shared__ uint32_t bits[kWarp];
  const int64_t i = thread_number();
  const int64_t first = i < size ? int64_t{table.slots[of_points[i]]} : -1;
  if (i < size) of_points[i] = first;
  const uint32_t votes = ballot(first == i);
  if (lane_id() == 0) bits[warp_id()] = votes;
  __syncthreads();
  if (warp_id() > 0) return;
  const uint32_t count = __popc(bits[lane_id()]), before = warp_sum_before(count);
  firsts.words[blockIdx.x * kWarp + lane_id()] = {bits[lane_id()], before};
  if (lane_id() == kWarp - 1) firsts.sections[blockIdx.x] = before + count;
}

// One block. Replaces each count by the sum of those before it.
__global__ __launch_bounds__(kSection) void sum_sections(int count, uint32_t* sections) {
  __shared__ int of_warps[kWarp];
  const int each = ceil_div(count, kSection);
  const int begin = min<int>(threadIdx.x * each, count), end = min(begin + each, count);
  int mine = 0;
  for (int i = begin; i < end; ++i) mine += sections[i];
  int before = warp_sum_before(mine);
  if (lane_id() == kWarp - 1) of_warps[warp_id()] = before + mine;
  __syncthreads();
  before += warp_sum(lane_id() < warp_id() ? of_warps[lane_id()] : 0);
  for (int i = begin; i < end; ++i) {
    const int own = sections[i];
    sections[i] = before;
    before += own;
  }
}

struct alignas(16) Sum {
  double x, y, z;
  uint32_t count;
};

template <class T>
void sum_atomically(const Context& context, const VoxelCentroids<T>& args, Sum* sums) {
  for_each(context, args.size, [=] __device__(int64_t i) {
    if (uint64_t(args.voxels[i]) >= uint64_t(args.count)) return;
    const Vec3<T> point = load_point(args.points, i);
    Sum& sum = sums[args.voxels[i]];
    atomicAdd(&sum.x, double{point.x});
    atomicAdd(&sum.y, double{point.y});
    atomicAdd(&sum.z, double{point.z});
    atomicAdd(&sum.count, 1u);
  });
}

// A sort by voxel, after which a thread sums each run.
template <class T>
void sum_in_order(const Context& context, const VoxelCentroids<T>& args, Sum* sums) {
  const uint64_t nowhere = args.count;
  Pairs pairs(context, args.size);
  for_each(context, args.size, [=] __device__(int64_t i) {
    pairs.keys[i] = min<uint64_t>(args.voxels[i], nowhere);
    pairs.values[i] = i;
  });
  pairs.sort(context, bits_for(nowhere + 1));
  for_each(context, args.size, [=] __device__(int64_t i) {
    const uint64_t voxel = pairs.keys[i];
    if (voxel == nowhere || (i > 0 && pairs.keys[i - 1] == voxel)) return;
    Sum sum{};
    for (; i < args.size && pairs.keys[i] == voxel; ++i) {
      const Vec3<T> point = load_point(args.points, pairs.values[i]);
      sum = {sum.x + point.x, sum.y + point.y, sum.z + point.z, sum.count + 1};
    }
    sums[voxel] = sum;
  });
}

}  // namespace

template <class T>
void voxelize(const Context& context, const Voxelize<T>& args) {
  const int64_t size = args.points.size, slots = int64_t{1} << bits_for(size + size / 2 + 1);
  const int64_t sections = size / kSection + 1;  // so that `before(size)` is the total
  CloudCell* cells = context.scratch<CloudCell>(size);
  const CellTable table{cells, context.scratch<uint32_t>(slots), uint32_t(slots - 1)};
  const FirstPoints firsts{context.scratch<FirstPoints::Word>(sections * kWarp),
                           context.scratch<uint32_t>(sections)};

  fill_bytes(context, table.slots, 0xff, slots * sizeof(uint32_t));
  for_each(context, size, [=] __device__(int64_t i) {
    cells[i] = {cell_of(load_point(args.points.xyz, i), args.size),
                args.points.cloud_of(i, args.batch)};
  });
  for_each(context, size, [=] __device__(int64_t i) { args.voxels[i] = table.insert(i); });
  launch(context, mark_first_points, sections, kSection, size, table, args.voxels, firsts);
  launch(context, sum_sections, 1, kSection, int(sections), firsts.sections);
  for_each(context, max(size, args.batch + 1), [=] __device__(int64_t i) {
    if (i < size) args.voxels[i] = firsts.before(args.voxels[i]);
    if (i < args.batch) require_sound(args.points, i, args.batch);
    if (i <= args.batch) args.voxel_ptr[i] = firsts.before(args.points.first(i));
  });
}
RX_INSTANTIATE(voxelize, Voxelize)

template <class T>
void voxel_centroids(const Context& context, const VoxelCentroids<T>& args) {
  Sum* sums = context.scratch<Sum>(args.count);
  fill_bytes(context, sums, 0, args.count * sizeof(Sum));
  (context.deterministic ? sum_in_order<T> : sum_atomically<T>)(context, args, sums);
  for_each(context, args.count, [=] __device__(int64_t voxel) {
    const Sum sum = sums[voxel];
    const double count = sum.count;
    store_point(args.centroids, voxel, {T(sum.x / count), T(sum.y / count), T(sum.z / count)});
    args.counts[voxel] = sum.count;
  });
}
RX_INSTANTIATE(voxel_centroids, VoxelCentroids)

}  // namespace rx
