// Sums over a whole grid, in a fixed order: each block leaves a partial, and a later one adds them.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/matrix.cuh"

namespace rx {

constexpr int kMostColumns = 512;  // and the most threads of a block that calls sum_partials

// Fills sums[columns], in shared memory, with the sum over p below `count` of value_of(p, column).
template <class ValueOf>
__device__ void sum_partials(int count, int columns, double* sums, ValueOf value_of) {
  constexpr int kRun = 16;  // loads in flight, added in their own precision
  __shared__ double smem[kMostColumns];
  const int groups = max<int>(1, min<int>(blockDim.x / columns, 16));
  for (int job = threadIdx.x; job < groups * columns; job += blockDim.x) {
    const int group = job / columns, column = job - group * columns;
    double sum = 0;
    for (int first = group; first < count; first += kRun * groups) {
      decltype(value_of(0, 0)) values[kRun], run = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        values[i] = first + i * groups < count ? value_of(first + i * groups, column) : 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i) run += values[i];
      sum += run;
    }
    smem[job] = sum;
  }
  __syncthreads();
  for (int column = threadIdx.x; column < columns; column += blockDim.x) {
    double sum = 0;
#pragma unroll 4
    for (int group = 0; group < groups; ++group) sum += smem[group * columns + column];
    sums[column] = sum;
  }
  __syncthreads();
}

// How many of each lane's values sum_over_warps takes at a time.
template <class T>
constexpr int kSummedAtOnce = 64 / sizeof(T);

// Adds up the warps' matrices, and calls write(i, j, e, sum) on a lane that holds each. `smem` has
// room for kSummedAtOnce values a thread, and may be memory that the block has finished with.
template <int kWarps, class T, int kRows, int kColumns, class Write>
__device__ void sum_over_warps(const Matrix<T, kRows, kColumns>& own, T* smem, Write write) {
  constexpr int kCount = 2 * kRows * kColumns, kRound = kSummedAtOnce<T>;
#pragma unroll
  for (int first = 0; first < kCount; first += kRound) {
    __syncthreads();
#pragma unroll
    for (int n = first; n < min(first + kRound, kCount); ++n)
      smem[(n - first) * kWarps * kWarp + threadIdx.x] =
          own.at[n / 2 / kColumns][n / 2 % kColumns][n % 2];
    __syncthreads();
    for (int n = first + warp_id(); n < min(first + kRound, kCount); n += kWarps) {
      T sum = 0;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) sum += smem[((n - first) * kWarps + w) * kWarp + lane_id()];
      write(n / 2 / kColumns, n / 2 % kColumns, n % 2, sum);
    }
  }
}

}  // namespace rx
