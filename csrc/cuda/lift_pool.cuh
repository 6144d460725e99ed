// The lift's maximum over one bin, on a warp.
//
// Channels run down a Matrix and the bin's rows across it, so a lane follows eight channels over a
// quarter of the rows, and lanes meet only at the bin's end. The last row fills any spare columns,
// which changes no maximum. The shift and ReLU commute with max, and are applied to the maxima
// alone.
#pragma once

#include "cuda/lift_layers.cuh"

namespace rx {

template <class Variant>
class LiftPooler {
 public:
  using T = typename Variant::T;

  // What a block's warps share.
  struct Layers {
    FoldedNorm<T, kHidden> hidden;
    FoldedNorm<T, kLifted> output;
    SharedMatrix<T, kOutputBlocks, kUnitBlocks> weights;

    // `moments` are the output layer's in training, by when the hidden one has been saved.
    __device__ void fold(const Lift<T>& lift, const double* moments) {
      if (moments)
        hidden.restore(lift.hidden, kLifted);
      else
        hidden.fold(lift.hidden, lift.hidden_running, nullptr, kLifted);
      output.fold(lift.output, lift.output_running, moments);
      __syncthreads();
      weights.fill([&](int i, int j, int e) {
        const int c = kBlock * i + block_row();
        const T weight = lift.output.linear[c * kHidden + kBlock * j + block_column(e)];
        return operand<Variant::kTf32>(weight * output.scales[c]);
      });
    }
  };

  __device__ LiftPooler(const Lift<T>& lift, const Layers& layers)
      : hidden_(lift.hidden, layers.hidden), layers_(layers) {}

  // Pools slots [from, to), whose features are feature_of(slot, f). The argmax is for kArgmax
  // alone.
  template <bool kArgmax, class FeatureOf>
  __device__ void pool(int from, int to, FeatureOf feature_of, T* pooled, uint8_t* argmax) const {
    Best best[kOutputBlocks];
#pragma unroll
    for (Best& each : best) each = {-infinity<T>(), from};
    T faults = 0;
    for (int first = from; first < to; first += kTileRows) {
      auto x = hidden_.load([&](int r, int f) { return feature_of(min(first + r, to - 1), f); });
      x.for_each([&](int, int, int, T value) { faults = std::fma(value, T(0), faults); });
      const auto h = hidden_.by_row(hidden_.split(x));
      if (to - first > kBlock)
        take_rows<kArgmax, 2>(h, first, best);
      else
        take_rows<kArgmax, 1>(h, first, best);
    }
    const bool is_broken = ballot(faults != 0);

    // Each exchange halves the channels that a lane follows, down to blocks lane % 4 and 4 after.
    Best pairs[4], own[2];
#pragma unroll
    for (int n = 0; n < 4; ++n)
      pairs[n] = meet<kArgmax>(best[n / 2 * 4 + n % 2], best[n / 2 * 4 + n % 2 + 2], 2);
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      own[n] = meet<kArgmax>(pairs[2 * n], pairs[2 * n + 1], 1);
      const int c = kBlock * (4 * n + lane_id() % 4) + block_row();
      // Only NaN outputs leave a maximum as it began.
      const bool is_number = !is_broken && own[n].value > -infinity<T>();
      const T top = from >= to  ? 0
                    : is_number ? own[n].value + layers_.output.shifts[c]
                                : not_a_number<T>();
      pooled[c] = relu(top);
      if (kArgmax) argmax[c] = top <= 0 ? kNoSlot : own[n].slot;
    }
  }

 private:
  struct Best {
    T value;
    int slot;
  };

  template <bool kArgmax, int kBlocks>
  __device__ void take_rows(const Matrix<T, 2, kUnitBlocks>& h, int first,
                            Best (&best)[kOutputBlocks]) const {
    const auto rows =
        Matrix<T, kBlocks, kUnitBlocks>::from([&](int i, int j, int e) { return h.at[i][j][e]; });
    Matrix<T, kOutputBlocks, kBlocks> z{};
    add_product<Variant::kTf32>(z, layers_.weights.load(), rows);
    z.for_each([&](int i, int j, int e, T value) {
      if (kArgmax)
        best[i].slot = value > best[i].value ? first + kBlock * j + block_column(e) : best[i].slot;
      best[i].value = std::fmax(best[i].value, value);
    });
  }

  // Lanes without `bit` end with both lanes' best of `low`, and those with it of `high`.
  template <bool kArgmax>
  static __device__ Best meet(Best low, Best high, int bit) {
    const bool is_high = lane_id() & bit;
    const Best kept = is_high ? high : low, sent = is_high ? low : high;
    const T value = from_partner(sent.value, bit);
    if (!kArgmax) return {std::fmax(kept.value, value), 0};
    const int slot = from_partner(sent.slot, bit);
    const bool loses = (value > kept.value) | ((value == kept.value) & (slot < kept.slot));
    return {std::fmax(kept.value, value), loses ? slot : kept.slot};
  }

  HiddenLayer<Variant> hidden_;
  const Layers& layers_;
};

}  // namespace rx
