// How the batch norm's blocks divide a table: each takes a strip of channels in a slab of rows, and
// a thread holds a few rows of one channel at a time.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "kernels/batch_norm.h"

namespace rx {

constexpr int kSlabWarps = 32, kSlabThreads = kSlabWarps * kWarp;

// What a thread holds. Values are 0 where the row is not real.
template <class T, int kCount>
struct Held {
  int64_t first;
  uint32_t stride, present, real;  // the last two have a bit for each row
  T values[kCount];

  __device__ void load(const T* table, T (&into)[kCount]) const {
    const T* from = table + first;
#pragma unroll
    for (int n = 0; n < kCount; ++n, from += stride) into[n] = real >> n & 1 ? *from : 0;
  }

  // Stores value_of(n), or 0 for padding.
  template <class ValueOf>
  __device__ void store(T* table, ValueOf value_of) const {
    T* to = table + first;
#pragma unroll
    for (int n = 0; n < kCount; ++n, to += stride) {
      const T value = real >> n & 1 ? value_of(n) : 0;
      if (present >> n & 1) *to = value;
    }
  }
};

// A strip narrower than a warp is one slab, which its block holds whole.
template <int kStrip, int kHeld>
struct Slabs {
  static constexpr int kDown = kSlabThreads / kStrip, kCount = kHeld, kRun = kDown * kHeld;
  static constexpr bool kIsWhole = kStrip < kWarp;
  uint32_t strips;
  int count, clouds_a_step, rows_a_step;

  template <class T>
  Slabs(const Context& context, const Table<T>& table) : strips(ceil_div(table.channels, kStrip)) {
    const int64_t filling = multiprocessors(context) / max(strips, 1u);
    count = kIsWhole ? 1 : max<int64_t>(1, min(filling, ceil_div(table.rows(), kRun)));
    clouds_a_step = kDown / max<int64_t>(table.size, 1);
    rows_a_step = kDown % max<int64_t>(table.size, 1);
  }
  int64_t blocks() const { return int64_t{strips} * count; }

  __device__ int slab() const { return kIsWhole ? 0 : blockIdx.x / strips; }
  __device__ int channel() const {
    return (blockIdx.x - slab() * strips) * kStrip + threadIdx.x % kStrip;
  }
  __device__ int down() const { return threadIdx.x / kStrip; }
  __device__ bool leads() const { return slab() == 0 && down() == 0; }

  // This thread's rows in its slab's run of that number.
  template <class T>
  __device__ Held<T, kHeld> load(const Table<T>& table, int64_t run = 0) const {
    const int64_t row = (run * count + slab()) * kRun + down();
    const uint32_t left = channel() < table.channels ? clamp(table.rows() - row, 0, kRun) : 0;
    const int rows = (left + kDown - 1) / kDown;
    Held<T, kHeld> held;
    held.first = row * table.channels + channel();
    held.stride = kDown * table.channels;
    held.real = held.present = (1u << rows) - 1;
    if (table.lengths) held.real = real_rows(table, row, rows);
    held.load(table.values, held.values);
    return held;
  }

  // A bit for each of `count` rows, kDown apart. It divides once, since that is slow.
  template <class T>
  __device__ uint32_t real_rows(const Table<T>& table, int64_t row, int count) const {
    const uint32_t size = max<int64_t>(table.size, 1);
    const int64_t* length = table.lengths + row / size;
    uint32_t place = row - (length - table.lengths) * size, real = 0;
#pragma unroll
    for (int n = 0; n < kHeld; ++n) {
      if (n < count && place < *length) real |= 1u << n;
      place += rows_a_step;
      length += clouds_a_step + (place >= size);
      place -= place >= size ? size : 0;
    }
    return real;
  }

  // Calls use(held) for each run. The first is given, so that its loads can start early.
  template <class T, class Use>
  __device__ void along_rows(const Table<T>& table, Held<T, kHeld> held, Use use) const {
    for (int64_t run = 1;; ++run) {
      use(held);
      if (kIsWhole || (run * count + slab()) * kRun >= table.rows()) return;
      held = load(table, run);
    }
  }

  // Calls use(partial) for this thread's part of its channel's partials, [count, channels].
  template <class Partial, class Use>
  __device__ void along_partials(const Partial* partials, int channels, Use use) const {
    for (int slab = down(); channel() < channels && slab < count; slab += kDown)
      use(partials[slab * channels + channel()]);
  }

  // Gives each thread the sums over all those of its channel.
  template <class T, int kSums>
  __device__ void sum_down(T (&values)[kSums]) const {
    __shared__ T smem[kSums][kSlabWarps][kStrip], totals[kSums][kStrip];
    const int across = threadIdx.x % kStrip;
#pragma unroll
    for (int v = 0; v < kSums; ++v) {
#pragma unroll
      for (int step = kStrip; step < kWarp; step *= 2) values[v] += from_partner(values[v], step);
      if (lane_id() < kStrip) smem[v][warp_id()][across] = values[v];
    }
    __syncthreads();
    if (warp_id() < kSums && lane_id() < kStrip) {
      T sums[4] = {};
#pragma unroll
      for (int w = 0; w < kSlabWarps; ++w) sums[w % 4] += smem[warp_id()][w][across];
      totals[warp_id()][across] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    __syncthreads();
#pragma unroll
    for (int v = 0; v < kSums; ++v) values[v] = totals[v][across];
  }
};

using WideSlabs = Slabs<kWarp, 8>;

// Calls run(slabs) and returns true if the table can be one slab. Narrow strips are read a few
// bytes a row, so for a large table two launches are faster.
template <class T, class Run>
bool with_one_slab(const Context& context, const Table<T>& table, Run run) {
  using Short = Slabs<4, 8>;
  using Long = Slabs<4, 64 / sizeof(T)>;
  if (context.has_ranks() || table.rows() > Long::kRun ||
      table.channels > 4 * multiprocessors(context))
    return false;
  if (table.rows() <= Short::kRun)
    run(Short(context, table));
  else
    run(Long(context, table));
  return true;
}

}  // namespace rx
