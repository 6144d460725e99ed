// Voxels. Threads divide the cells among them by hash, so that each has a table of its own and
// meets its points in index order: no sort, no lock, and the same result for any number of threads.
#include <algorithm>

#include "common/voxel.h"
#include "cpu/buffer.h"
#include "cpu/clouds.h"
#include "kernels/voxel_downsample.h"

namespace rx {
namespace {

constexpr int64_t kLeastToShare = 8192;  // points for each thread

// Runs body(i) for each i below `count` that is_own, in order, without a branch on each.
template <class IsOwn, class Body>
void for_each_own(int64_t count, IsOwn is_own, Body body) {
  constexpr int kBlock = 512;
  int32_t own[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    int size = 0;
    for (int64_t i = first; i < min(first + kBlock, count); ++i) {
      own[size] = i;
      size += is_own(i);
    }
    for (int j = 0; j < size; ++j) body(own[j]);
  }
}

// cell_of and hash_of for a range of points.
template <class T>
void find_cells(const T* xyz, double size, int64_t begin, int64_t end, double* cells,
                uint32_t* hashes) {
  constexpr int W = kLanes<double>, kBlock = 16 * W;
  for (int64_t first = begin; first < end; first += kBlock) {
    const int count = min<int64_t>(kBlock, end - first);
    double block[3 * kBlock] = {};
    std::copy_n(xyz + 3 * first, 3 * count, block);
    for (int j = 0; j < 3 * count; j += W) store(block + j, floor_lanes(load(block + j) / size));
    for (int i = 0; i < count; ++i) {
      const Cell cell = canonical(load_point(block, i));
      store_point(cells, first + i, cell);
      hashes[first + i] = hash_of(cell);
    }
  }
}

// Writes, for each point of a cloud, the first that is in its cell.
template <class T>
void find_leaders(const T* xyz, int64_t count, double size, int threads, int64_t* leaders) {
  const Buffer<double> cells(3 * count);
  const Buffer<uint32_t> hashes(count);
  parallel_ranges(threads, count, kLeastToShare, [&](int64_t begin, int64_t end) {
    find_cells(xyz, size, begin, end, cells.get(), hashes.get());
  });
  const int64_t parts = clamp(count / kLeastToShare, 1, threads);
  // Each part lists its answers apart, since neighbouring points' would share cache lines.
  std::vector<std::vector<int32_t>> answers(parts);
  const auto part_of = [&](int64_t i) { return int64_t(uint64_t{hashes[i]} * parts >> 32); };
  parallel_for(threads, parts, [&](int64_t part) {
    const auto is_own = [&](int64_t i) { return part_of(i) == part; };
    int64_t own = 0, capacity = 1;
    for (int64_t i = 0; i < count; ++i) own += is_own(i);
    while (capacity < 2 * own) capacity *= 2;
    std::vector<int32_t> table(capacity, -1);
    answers[part].resize(own);
    int32_t* answer = answers[part].data();
    for_each_own(count, is_own, [&](int32_t i) {
      const Cell cell = load_point(cells.get(), i);
      for (int64_t slot = hashes[i];; ++slot) {
        int32_t& leader = table[slot & (capacity - 1)];
        leader = leader < 0 ? i : leader;
        if (!same_cell(load_point(cells.get(), leader), cell)) continue;
        *answer++ = leader;
        return;
      }
    });
  });
  std::vector<const int32_t*> next(parts);
  for (int64_t part = 0; part < parts; ++part) next[part] = answers[part].data();
  for (int64_t i = 0; i < count; ++i) leaders[i] = *next[part_of(i)]++;
}

}  // namespace

template <class T>
void voxelize(const Context& context, const Voxelize<T>& args) {
  const Cloud<T>& points = args.points;
  for_each_cloud(context, args.batch, points, points, [&](int64_t b, int threads) {
    find_leaders(points.of(b), points.length(b), args.size, threads, args.voxels + points.first(b));
  });
  int64_t count = args.voxel_ptr[0] = 0;
  for (int64_t b = 0; b < args.batch; ++b) {
    int64_t* const voxels = args.voxels + points.first(b);
    for (int64_t i = 0, length = points.length(b); i < length; ++i) {
      const int64_t leader = std::exchange(voxels[i], count);
      voxels[i] = voxels[leader];
      count += leader == i;
    }
    args.voxel_ptr[b + 1] = count;
  }
}
RX_INSTANTIATE(voxelize, Voxelize)

template <class T>
void voxel_centroids(const Context& context, const VoxelCentroids<T>& args) {
  struct Sum {
    double x, y, z, count;
  };
  const int64_t parts = clamp(args.size / kLeastToShare, 1, context.threads);
  parallel_for(context.threads, parts, [&](int64_t part) {
    const int64_t first = args.count * part / parts;
    const uint64_t count = args.count * (part + 1) / parts - first;
    std::vector<Sum> sums(count);
    for_each_own(
        args.size, [&](int64_t i) { return uint64_t(args.voxels[i]) - first < count; },
        [&](int64_t i) {
          const Vec3<T> p = load_point(args.points, i);
          Sum& sum = sums[args.voxels[i] - first];
          sum = {sum.x + p.x, sum.y + p.y, sum.z + p.z, sum.count + 1};
        });
    for (uint64_t v = 0; v < count; ++v) {
      const Sum& sum = sums[v];
      store_point(args.centroids, first + v,
                  {T(sum.x / sum.count), T(sum.y / sum.count), T(sum.z / sum.count)});
      args.counts[first + v] = sum.count;
    }
  });
}
RX_INSTANTIATE(voxel_centroids, VoxelCentroids)

}  // namespace rx
