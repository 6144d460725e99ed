// Nearest points between small float clouds, where one distance serves both directions.
//
// A warp holds 256 of a's points in registers and sweeps a part of b. It keeps minima alone, and
// posts each with the run of points that it came from by one atomic minimum, which no order can
// change. The index is later recovered from that one run.
#pragma once

#include "cuda/tree.cuh"

namespace rx {

using Posted = unsigned long long;  // a distance's bits above the first index of its run
constexpr int kSweptRun = 8, kSweptSpan = kSweptRun * kWarp, kSweepWarps = 4;

__device__ inline Posted post_of(uint32_t key, int first) { return Posted{key} << 32 | first; }

// The first of the least among 32 keys.
__device__ inline Entry<float> first_least(const Packed<uint32_t, 4>* fours) {
  Entry<float> least{0, ~0u};
#pragma unroll
  for (uint32_t i = 0; i < kWarp / 4; ++i) {
    const Packed<uint32_t, 4> four = fours[i];
    const uint32_t key = min(min(four.at[0], four.at[1]), min(four.at[2], four.at[3]));
    if (key < least.key) least = {i, key};
  }
  const Packed<uint32_t, 4> four = fours[least.index];
  uint32_t within = 3;
#pragma unroll
  for (int i = 2; i >= 0; --i) within = four.at[i] == least.key ? i : within;
  return {4 * least.index + within, least.key};
}

// A lane's run of a's points, and for each the nearest run of b's so far. Distances order as their
// bits do, and some cards take the least of three integers at once.
struct SweptPoints {
  Vec3<float> held[kSweptRun];
  uint32_t best[kSweptRun], where[kSweptRun];

  // Meets the run of b's points from `first`, and calls report(j, the least key of its j-th).
  template <class Report>
  __device__ void meet(const Packed<float, 3 * kSweptRun> run, uint32_t first, Report report) {
    uint32_t least[kSweptRun];
#pragma unroll
    for (int j = 0; j < kSweptRun; j += 2) {
      uint32_t keys[2][kSweptRun];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint32_t column = ~0u;
#pragma unroll
        for (int r = 0; r < kSweptRun; ++r) {
          keys[i][r] = bit_cast<uint32_t>(squared_distance(held[r], load_point(run.at, j + i)));
          column = min(column, keys[i][r]);
        }
        report(j + i, column);
      }
#pragma unroll
      for (int r = 0; r < kSweptRun; ++r)
        least[r] = min(min(j ? least[r] : best[r], keys[0][r]), keys[1][r]);
    }
#pragma unroll
    for (int r = 0; r < kSweptRun; ++r) {
      where[r] = least[r] < best[r] ? first : where[r];
      best[r] = least[r];
    }
  }
};

// Each of a's spans has `splits` warps, which share b's points. Points past a cloud's end
// repeat its last, which changes no minimum and loses every tie. Also clears a pair's `finite`.
template <bool kBoth>
__global__ __launch_bounds__(kSweepWarps* kWarp, 4) void sweep(int64_t batch, Cloud<float> a,
                                                               Cloud<float> b, uint32_t splits,
                                                               Posted* to_a, Posted* to_b,
                                                               int* finite) {
  __shared__ Packed<float, 3 * kSweptRun> runs[kSweepWarps][kWarp / kSweptRun];
  // For 32 of b's points, each lane's least key. The spare four spread the rows over the banks.
  __shared__ Packed<uint32_t, 4> columns[kSweepWarps][kBoth ? kWarp : 1][kWarp / 4 + 1];
  const uint32_t warp = uniform(warp_id()), lane = lane_id();
  const uint32_t job = blockIdx.x * kSweepWarps + warp, tile = job / splits;
  if (tile >= a.tiles(batch, kSweptSpan)) return;
  const int64_t pair = a.cloud_of_tile(tile, batch, kSweptSpan);
  const uint32_t a_first = (tile - a.first_tile(pair, kSweptSpan)) * kSweptSpan;
  const uint32_t a_size = a.length(pair), b_size = uniform<uint32_t>(b.length(pair));
  if (a_first >= a_size || b_size == 0) return;
  const float* b_xyz = b.of(pair);
  to_a += a.first(pair);
  to_b += b.first(pair);

  SweptPoints own;
  bool is_sound = true;
#pragma unroll
  for (int r = 0; r < kSweptRun; ++r) {
    own.held[r] = a.point(pair, min(a_first + lane * kSweptRun + r, a_size - 1));
    own.best[r] = ~0u;
    own.where[r] = 0;
    is_sound &= is_finite(own.held[r]);
  }
  // b's points come 32 at a time, each lot loaded while the one before is swept.
  const uint32_t per_warp = ((b_size - 1) / (splits * kWarp) + 1) * kWarp;
  const uint32_t begin = job % splits * per_warp;
  const uint32_t end = min(begin + per_warp, b_size);
  Vec3<float> next = load_point(b_xyz, min(begin + lane, b_size - 1));
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kWarp) {
    is_sound &= is_finite(next);
    store_point(runs[warp][lane / kSweptRun].at, lane % kSweptRun, next);
    next = load_point(b_xyz, min(first + kWarp + lane, b_size - 1));
    warp_sync();
#pragma unroll 1
    for (int run = 0; run < kWarp; run += kSweptRun)
      own.meet(runs[warp][run / kSweptRun], first + run, [&](int j, uint32_t key) {
        if constexpr (kBoth) columns[warp][run + j][lane / 4].at[lane % 4] = key;
      });
    warp_sync();
    if (kBoth && first + lane < b_size) {
      const Entry<float> least = first_least(columns[warp][lane]);
      atomicMin(to_b + (first + lane), post_of(least.key, a_first + least.index * kSweptRun));
    }
  }
  if (!is_sound) finite[pair] = 0;
#pragma unroll
  for (int r = 0; r < kSweptRun; ++r)
    if (const uint32_t i = a_first + lane * kSweptRun + r; i < a_size)
      atomicMin(to_a + i, post_of(own.best[r], own.where[r]));
}

// The nearest of `size` finite points, from what was posted for a finite query.
__device__ inline Entry<float> recover_nearest(Posted posted, Vec3<float> query, const float* xyz,
                                               uint32_t size) {
  const uint32_t first = posted, key = posted >> 32;
  const float* run = xyz + 3 * int64_t{first};
  Packed<float, 3 * kSweptRun> points;
  if (first + kSweptRun <= size &&
      reinterpret_cast<uintptr_t>(run) % alignof(decltype(points)) == 0) {
    points = *reinterpret_cast<const decltype(points)*>(run);
  } else {
#pragma unroll
    for (int j = 0; j < kSweptRun; ++j)
      store_point(points.at, j, load_point(xyz, min(first + j, size - 1)));
  }
  uint32_t index = first;
#pragma unroll
  for (int j = kSweptRun - 1; j >= 0; --j)
    if (bit_cast<uint32_t>(squared_distance(load_point(points.at, j), query)) == key)
      index = first + j;
  return {index, key};
}

}  // namespace rx
