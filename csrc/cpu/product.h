// The register-tiled matrix product that the lift is made of, with columns along the lanes. Its
// factors are floats, doubles, or Pairs.
#pragma once

#include "cpu/bfloat16.h"
#include "cpu/buffer.h"

namespace rx {

template <class Factor>
using Sum = std::conditional_t<std::is_same_v<Factor, Pair>, float, Factor>;
// How many numbers a factor holds.
template <class Factor>
constexpr int kPacked = std::is_same_v<Factor, Pair> ? 2 : 1;

template <class Factor>
constexpr Factor kOne = kPacked<Factor> == 2 ? 0x3f803f80 : 1;

// A matrix whose element (i, j) is data[i * row_step + j * column_step].
template <class Factor>
struct Strided {
  const Factor* data;
  int row_step, column_step;
};

constexpr int kTileRows = 6, kTileVectors = 2;  // the sums of a wider tile spill

// Calls finish(i, j, vector) with the tile of a b that starts at (row, column).
template <int kRows, int kVectors, class Factor, class Finish>
RX_HOST_DEVICE void multiply_tile(Strided<Factor> a, const Factor* b, int b_step, int depth,
                                  int row, int column, Finish finish) {
  constexpr int W = kLanes<Factor>;
  Vec<Sum<Factor>> sums[kRows][kVectors] = {};
  const Factor* left = a.data + row * a.row_step;
  b += column;
#pragma GCC unroll 4
  for (int d = 0; d < depth; ++d, left += a.column_step, b += b_step) {
    Vec<Factor> right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * W);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vec<Factor> factor = splat(left[r * a.row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = multiply_add(factor, right[v], sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) finish(row + r, column + v * W, sums[r][v]);
}

// The whole product with b [depth, kColumns]. `rows` is rounded up to a multiple of kRows.
template <int kColumns, int kRows = kTileRows, class Factor, class Finish>
RX_HOST_DEVICE void multiply(Strided<Factor> a, const Factor* b, int rows, int depth,
                             Finish finish) {
  for (int row = 0; row < rows; row += kRows)
    for (int column = 0; column < kColumns; column += kTileVectors * kLanes<Factor>)
      multiply_tile<kRows, kTileVectors>(a, b, kColumns, depth, row, column, finish);
}

// Turns `runs` runs of kLength numbers into factors: a Pair takes an element of one run and the
// same of the next. Other factors are the numbers themselves, and `room` is not used.
template <int kLength, class Factor>
RX_HOST_DEVICE const Factor* pair_runs(const Sum<Factor>* numbers, int runs, Factor* room) {
  if constexpr (kPacked<Factor> == 1) {
    return numbers;
  } else {
    for (int run = 0; run < runs; run += 2)
      for (int i = 0; i < kLength; i += kLanes<Pair>) {
        const float* first = numbers + run * kLength + i;
        const Vec<float> second = run + 1 < runs ? load(first + kLength) : Vec<float>{};
        store(room + run / 2 * kLength + i, pair_up(load(first), second));
      }
    return room;
  }
}

// Multiplies rows of kDepth numbers by one matrix [kDepth, kColumns], again and again.
template <class Factor, int kDepth, int kColumns>
class RowMultiplier {
 public:
  using T = Sum<Factor>;

  RowMultiplier(const T* matrix, int most_rows)
      : room_(kPacked<Factor> == 1 ? 0 : (kColumns + most_rows) * kSteps),
        matrix_(pair_runs<kSteps * kColumns>(matrix, kPacked<Factor>, room_.get())) {}

  template <class Finish>
  RX_HOST_DEVICE void operator()(const T* rows, int count, Finish finish) const {
    Factor* const room = kPacked<Factor> == 1 ? nullptr : &room_[kSteps * kColumns];
    const Factor* left =
        pair_runs<kSteps>(rows, round_up(count, kTileRows) * kPacked<Factor>, room);
    multiply<kColumns>(Strided<Factor>{left, kSteps, 1}, matrix_, count, kSteps, finish);
  }

 private:
  static constexpr int kSteps = kDepth / kPacked<Factor>;
  Buffer<Factor> room_;
  const Factor* matrix_;
};

}  // namespace rx
