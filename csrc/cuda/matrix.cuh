// Small matrices that a warp holds in registers, in the tensor cores' layout, and their product.
//
// A matrix is made of 8 x 8 blocks. Of each, a lane holds row lane / 4 at columns 2 (lane % 4) and
// the next. A product sums along the columns of both operands, so its result is an operand again.
#pragma once

#include "cuda/warp.cuh"

namespace rx {

constexpr int kBlock = 8;

__device__ inline int block_row(int lane = lane_id()) { return lane / 4; }
__device__ inline int block_column(int e, int lane = lane_id()) { return lane % 4 * 2 + e; }

template <class T, int kRows, int kColumns>
struct Matrix {
  static constexpr int kCount = 2 * kRows * kColumns;
  T at[kRows][kColumns][2];

  // This lane's element e of block (i, j) is value_of(i, j, e).
  template <class ValueOf>
  static __device__ Matrix from(ValueOf value_of) {
    Matrix made;
    made.for_each([&](int i, int j, int e, T& value) { value = value_of(i, j, e); });
    return made;
  }

  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
#pragma unroll
        for (int e = 0; e < 2; ++e) visit(i, j, e, at[i][j][e]);
  }
};

// A Matrix in shared memory, laid out so that a load fills the registers of one first operand.
template <class T, int kRows, int kColumns>
class SharedMatrix {
 public:
  // The block's warps split the work. value_of is as for Matrix::from.
  template <class ValueOf>
  __device__ void fill(ValueOf value_of) {
    for (int n = warp_id(); n < kRows / 2 * kColumns; n += blockDim.x / kWarp) {
      const int i = n / kColumns * 2, j = n % kColumns;
      pairs_[n][lane_id()] = {
          {value_of(i, j, 0), value_of(i + 1, j, 0), value_of(i, j, 1), value_of(i + 1, j, 1)}};
    }
  }

  __device__ Matrix<T, kRows, kColumns> load() const {
    return Matrix<T, kRows, kColumns>::from([&](int i, int j, int e) {
      const Packed<T, 4> pair = pairs_[i / 2 * kColumns + j][lane_id()];
      return pair.at[2 * e + i % 2];
    });
  }

 private:
  Packed<T, 4> pairs_[kRows / 2 * kColumns][kWarp];
};

// Whether tensor cores can multiply T at all.
template <class T>
constexpr bool kOnTensorCores = RX_AMPERE && sizeof(T) == 4;

// A float as the sum of a TF32 and a small remainder.
struct Split {
  float high, low;

  explicit __device__ Split(float value)
      : high(bit_cast<float>((bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu)), low(value - high) {}
};

// Tensor cores drop a float's last 13 bits. An operand of a TF32 product is first raised by what
// that loses on average, which is cheaper than rounding and keeps a NaN.
template <bool kTf32, class T>
__device__ T operand(T value) {
  return kTf32 && kOnTensorCores<T> ? value * T(1 + 0.7213 / 2048) : value;
}

// sum += a b^T for two blocks of a, on tensor cores.
__device__ inline void multiply_blocks(float (&top)[2], float (&bottom)[2], const float (&a_top)[2],
                                       const float (&a_bottom)[2], const float (&b)[2]) {
#if RX_AMPERE
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
      : "r"(__float_as_uint(a_top[0])), "r"(__float_as_uint(a_bottom[0])),
        "r"(__float_as_uint(a_top[1])), "r"(__float_as_uint(a_bottom[1])),
        "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#endif
}

template <int kRows, int kColumns, int kDepth>
__device__ void add_tf32_product(Matrix<float, kRows, kColumns>& sum,
                                 const Matrix<float, kRows, kDepth>& a,
                                 const Matrix<float, kColumns, kDepth>& b) {
#pragma unroll
  for (int d = 0; d < kDepth; ++d)
#pragma unroll
    for (int i = 0; i < kRows; i += 2)
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        multiply_blocks(sum.at[i][j], sum.at[i + 1][j], a.at[i][d], a.at[i + 1][d], b.at[j][d]);
}

// Three TF32 products are as accurate as one in float. Tensor cores truncate their sums, so the
// running total is added outside them.
template <int kRows, int kColumns, int kDepth>
__device__ void add_split_product(Matrix<float, kRows, kColumns>& sum,
                                  const Matrix<float, kRows, kDepth>& a,
                                  const Matrix<float, kColumns, kDepth>& b) {
  const auto b_high = b.from([&](int j, int d, int e) { return Split(b.at[j][d][e]).high; });
  const auto b_low = b.from([&](int j, int d, int e) { return Split(b.at[j][d][e]).low; });
#pragma unroll
  for (int top = 0; top < kRows; top += 2) {
    using Rows = Matrix<float, 2, kDepth>;
    const auto high =
        Rows::from([&](int i, int d, int e) { return Split(a.at[top + i][d][e]).high; });
    const auto low =
        Rows::from([&](int i, int d, int e) { return Split(a.at[top + i][d][e]).low; });
    Matrix<float, 2, kColumns> product{};
    add_tf32_product(product, low, b_high);
    add_tf32_product(product, high, b_low);
    add_tf32_product(product, high, b_high);
    product.for_each([&](int i, int j, int e, float value) { sum.at[top + i][j][e] += value; });
  }
}

// Without tensor cores, lanes fetch each other's operands. Only the first kUsed of each lane's two
// columns count.
template <int kUsed = 2, class T, int kRows, int kColumns, int kDepth>
__device__ void add_plain_product(Matrix<T, kRows, kColumns>& sum,
                                  const Matrix<T, kRows, kDepth>& a,
                                  const Matrix<T, kColumns, kDepth>& b) {
#pragma unroll 1
  for (int owner = 0; owner < 4; ++owner)
#pragma unroll
    for (int step = 0; step < kDepth * kUsed; ++step) {
      const int d = step / kUsed, used = step % kUsed;
      const auto right = Matrix<T, 1, kColumns>::from([&](int, int j, int e) {
        return from_lane(b.at[j][d][used], 4 * block_column(e) + owner);
      });
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const T left = from_lane(a.at[i][d][used], 4 * block_row() + owner);
#pragma unroll
        for (int j = 0; j < 2 * kColumns; ++j)
          sum.at[i][j / 2][j % 2] =
              std::fma(left, right.at[0][j / 2][j % 2], sum.at[i][j / 2][j % 2]);
      }
    }
}

// sum += a b^T, in TF32 or to T's own precision. kRows is even.
template <bool kTf32, class T, int kRows, int kColumns, int kDepth>
__device__ void add_product(Matrix<T, kRows, kColumns>& sum, const Matrix<T, kRows, kDepth>& a,
                            const Matrix<T, kColumns, kDepth>& b) {
  if constexpr (!kOnTensorCores<T>)
    add_plain_product(sum, a, b);
  else if constexpr (kTf32)
    add_tf32_product(sum, a, b);
  else
    add_split_product(sum, a, b);
}

}  // namespace rx
