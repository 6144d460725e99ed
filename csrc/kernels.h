// The contract between Python and a back end: one struct of arguments and one function per kernel.
//
// Arrays are contiguous and may be empty (any size may be 0 unless stated). Inputs are aligned only
// to their element. Outputs are new tensors, uninitialised, and are written whole. Padding is never
// read into a result. Every field is one 64-bit word, and Python passes the words in the order they
// stand here.
#pragma once

#include "common/batch_norm.h"
#include "common/chamfer_distance.h"
#include "common/neighborhood.h"

namespace rx {

// Each point's distance starts at infinity and falls to squared_distance(point, sample) where that
// is less (so never to NaN); a sample's own becomes -1. The next sample has the largest, then the
// lowest index. Slots past a cloud's length hold -1.
template <class T>
struct FarthestPointSample {
  int64_t batch;
  Cloud<T> points;
  int64_t count;
  int64_t start;
  const int64_t* starts;  // [batch], overriding `start`, or null
  int64_t* indices;       // [batch, count]

  RX_HOST_DEVICE int64_t first(int64_t b) const {
    return clamp(starts ? starts[b] : start, 0, points.length(b) - 1);
  }
};

// Rows of any element type. Index -1 gives zeros, and any other outside the cloud is an error.
template <class T>
struct Gather {
  int64_t batch, size, row_bytes, count;
  const int64_t* indices;  // [batch, count]
  const char* values;      // [batch, size, row_bytes]
  char* rows;              // [batch, count, row_bytes]
};

template <class T>
struct GatherBackward {
  int64_t batch, size, channels, count;
  const int64_t* indices;
  const T* grad_rows;
  T* grad_values;
};

// A query's neighbours are the min(k, length) least by (distance_key, index). k is at least 1.
template <class T>
struct Search {
  int64_t batch;
  Cloud<T> queries, points;
  int64_t k;
};

// Nearest first. Spare slots hold index -1, at infinity; a padded query's hold -1, at 0.
template <class T>
struct Knn {
  Search<T> search;
  T* distances;      // [batch, queries, k], squared
  int64_t* indices;  // [batch, queries, k]
};

template <class T>
struct KnnBackward {
  Search<T> search;
  const int64_t* indices;
  const T* grad_distances;
  T* grad_queries;  // [batch, queries, 3]
  T* grad_points;   // [batch, points, 3]
};

// Neighbours leave ordered by bin, then by index: bin s is slots offsets[s] to offsets[s + 1].
// Spare slots, and all those of a padded query, hold index -1 and features 0.
template <class T>
struct Group {
  Search<T> search;
  int64_t bins;        // at least 1
  int64_t local_axis;  // cut the bins along m - p, not towards the centre
  const T* center;     // [batch, 3]; may be null with local_axis and no frame
  const T* frame;      // [batch, 3, 3], an axis a row, for kPrincipalFeatures; or null
  T* features;         // [batch, queries, k, width()]
  int64_t* indices;    // [batch, queries, k]
  int32_t* offsets;    // [batch, queries, bins + 1]

  RX_HOST_DEVICE int width() const { return frame ? kPrincipalFeatures : kPaperFeatures; }
  RX_HOST_DEVICE Vec3<T> inward(int64_t b, Vec3<T> query) const {
    return local_axis ? Vec3<T>{} : load_point(center, b) - query;
  }
};

template <class T>
struct GroupBackward {
  Search<T> search;
  const T* center;
  const T* frame;
  const int64_t* indices;
  const T* grad_features;
  T* grad_queries;  // [batch, queries, 3]
  T* grad_points;   // [batch, points, 3]
  T* grad_pose;     // [batch, queries, 4, 3]: each query's share for center and frame; with a frame
};

// One direction's results.
template <class T>
struct Matches {
  T* distances;      // [batch, size]; 0 for padding
  int64_t* indices;  // [batch, size]: the nearest in the other cloud, the lowest of equals; or -1
};

// Where either cloud of a pair is empty or has a coordinate that is not finite, the pair's totals
// and its real points' distances are NaN, and their indices 0 (-1 if the other cloud is empty).
template <class T>
struct ChamferDistance {
  int64_t batch;
  Cloud<T> a, b;
  int64_t directions;  // 1: from a to b alone, and from_b is not touched; 2: both
  int64_t squared;     // else distances are rooted after the search
  Reduction reduction;
  Matches<T> from_a, from_b;
  T* totals;       // [batch, directions]: ChamferTotal::result
  int64_t* worst;  // [batch, directions]: ChamferTotal::worst
};

// Adds each pair's totals, or takes the larger, and reduces the pairs. Each total is then replaced
// by its share: the derivative of its result. Equal maxima share evenly.
template <class T>
struct ChamferDistanceReduce {
  int64_t batch, directions, larger;
  Reduction reduction;
  T* totals;  // [batch, directions]
  T* result;  // one value, or [batch] for Reduction::kNone
};

template <class T>
struct ChamferDistanceBackward {
  ChamferDistance<T> forward;  // read only, with the shares for totals
  const T* grad_from_a;        // [batch, a.size], or null
  const T* grad_from_b;        // [batch, b.size], or null
  const T* grad_result;        // or null
  int64_t per_pair;            // the result is [batch]
  T* grad_a;
  T* grad_b;
};

// Which of each query's k slots fall in which bin.
struct Bins {
  const int32_t* offsets;  // [queries, count + 1]
  int64_t queries;         // over the whole batch
  int64_t k, count;

  // Users can make their own offsets, so each is clamped. A bin that ends before it starts is
  // empty.
  RX_HOST_DEVICE int filled(int64_t query) const {
    return int(clamp(offsets[query * (count + 1) + count], 0, k));
  }
  RX_HOST_DEVICE int edge(int64_t query, int64_t bin) const {
    return int(clamp(offsets[query * (count + 1) + bin], 0, filled(query)));
  }
};

// The largest value in each bin, the first of equals; a NaN beats any number. Slots whose index is
// outside the cloud are skipped. An empty bin gives 0 and winner -1.
template <class T>
struct BinPool {
  int64_t batch, size, channels;
  const T* values;         // [batch, size, channels]
  const int64_t* indices;  // [bins.queries, k], or null: slot j is row j, and a query is a cloud
  Bins bins;
  T* pooled;         // [bins.queries, bins.count, channels]
  int32_t* winners;  // the same: the winning row of the query's cloud

  RX_HOST_DEVICE int64_t cloud_of(int64_t query) const { return query / (bins.queries / batch); }
  RX_HOST_DEVICE int32_t row(int64_t query, int slot) const {
    const int64_t i = indices ? indices[query * bins.k + slot] : slot;
    return i >= 0 && i < size ? int32_t(i) : -1;
  }
};

// Whether the largest so far stays, for scalars and for vectors.
template <class S>
RX_HOST_DEVICE auto keeps_lead(S best, S value) {
  return (value <= best) | (best != best);
}

template <class T>
struct BinPoolBackward {
  int64_t batch, size, channels;
  int64_t cells;           // queries times bins, in one cloud
  const int32_t* winners;  // [batch, cells, channels]
  const T* grad_pooled;
  T* grad_values;  // [batch, size, channels]
};

// The lift is x -> h = relu(hidden [x; 1]) -> relu(output [h; 1]), its batch norms folded in.
constexpr int kHidden = 32, kLifted = 64, kMaxLiftWidth = 16, kMaxLiftSlots = 255, kNoWinner = 255;

// A query's real rows are its first bins.filled(query); the others may hold anything.
template <class T>
struct Rows {
  const T* features;  // [bins.queries, bins.k, width]
  int64_t width;      // 1 to kMaxLiftWidth
  Bins bins;          // k is at most kMaxLiftSlots

  RX_HOST_DEVICE const T* of(int64_t query) const { return features + query * bins.k * width; }
};

// The sum over real rows of [x; 1] [x; 1]^T, accurate even where x's mean dwarfs its spread.
template <class T>
struct FeatureMoments {
  Rows<T> rows;
  double* moments;  // [width + 1, width + 1]
};

// The same of h.
template <class T>
struct HiddenMoments {
  Rows<T> rows;
  const double* hidden;  // [kHidden, width + 1]; rounded to T for use, as is `output`
  double* moments;       // [kHidden + 1, kHidden + 1]
};

// With G = grad_moments, each row's h has the gradient (G + G^T) [h; 1].
template <class T>
struct HiddenMomentsBackward {
  Rows<T> rows;
  const double* hidden;
  const double* grad_moments;
  double* grad_hidden;
  T* grad_features;  // as features, 0 in spare rows; or null

  RX_HOST_DEVICE double slope(int i, int j) const {
    return grad_moments[i * (kHidden + 1) + j] + grad_moments[j * (kHidden + 1) + i];
  }
};

// The lift's largest output in each bin, the first of equals. Where that is 0, or the bin is empty,
// the winner is kNoWinner. NaN weights, or a feature in the bin that is not finite, give NaN.
template <class T>
struct LiftPool {
  Rows<T> rows;
  const double* hidden;
  const double* output;  // [kLifted, kHidden + 1]
  T* pooled;             // [bins.queries, bins.count, kLifted]
  uint8_t* winners;      // the same: the winning slot
};

template <class T>
struct LiftPoolBackward {
  Rows<T> rows;
  const double* hidden;
  const double* output;
  const uint8_t* winners;
  const T* grad_pooled;
  double* grad_hidden;
  double* grad_output;
  T* grad_features;  // as features, 0 in spare rows; or null
};

// A linear layer and the batch norm after it.
template <class T>
struct NormedLinear {
  int64_t channels, width;
  const T* weight;  // [channels, width]
  Norm<T> norm;
  const double* moments;  // [width + 1, width + 1], of the layer's input; null in evaluation
};

// The two as one affine map.
template <class T>
struct AbsorbNorm {
  NormedLinear<T> layer;
  Running<T> running;
  double* folded;      // [channels, width + 1]
  double* statistics;  // those that were used
};

template <class T>
struct AbsorbNormBackward {
  NormedLinear<T> layer;
  const double* statistics;
  const double* grad_folded;
  T* grad_weight;
  T* grad_gain;
  T* grad_bias;
  double* grad_moments;  // untouched in evaluation
};

// Moves the running statistics as torch's batch norm does. Fewer than two rows move nothing.
template <class T>
struct TrackStatistics {
  int64_t channels;
  const double* statistics;
  double momentum;  // negative for a cumulative average
  T* mean;
  T* variance;
  int64_t* batches;
};

// A padded batch of feature rows.
template <class T>
struct Table {
  const T* values;         // [batch, size, channels]
  const int64_t* lengths;  // [batch], or null
  int64_t batch, size, channels;

  RX_HOST_DEVICE int64_t rows() const { return batch * size; }
  RX_HOST_DEVICE bool is_real(int64_t row) const {
    return !lengths || row % size < valid_length(lengths, row / size, size);
  }
};

// Accurate even where a channel's mean dwarfs its spread.
template <class T>
struct NormReluSums {
  Table<T> input;
  double* sums;  // [2 * channels + 1]: over real rows, of x, of x^2, then of 1
};

// relu(normalize(x)), and 0 for padding.
template <class T>
struct NormRelu {
  Table<T> input;
  Norm<T> norm;
  const double* sums;  // null in evaluation
  Running<T> running;
  T* output;
  double* statistics;  // those that were used; the count is 0 in evaluation

  RX_HOST_DEVICE double count() const { return sums ? sums[2 * input.channels] : 0; }
  RX_HOST_DEVICE Statistics statistics_of(int64_t c) const {
    return sums ? Statistics::from_sums(sums[c], sums[input.channels + c], count()) : running[c];
  }
};

// The backward pass is split where ranks exchange these sums.
template <class T>
struct NormReluBackwardSums {
  Table<T> input;
  Norm<T> norm;
  const double* statistics;
  const T* grad_output;
  T* grad_gain;
  T* grad_bias;
  double* sums;  // [2, channels]: the same two; null in evaluation

  // Takes the sums of g (x - mean), then those of g, where g has passed the ReLU.
  RX_HOST_DEVICE void finish(int64_t i, double sum) const {
    const int64_t channels = input.channels;
    if (i < channels) sum *= Statistics::load(statistics, channels, i).inverse_deviation(norm.eps);
    (i < channels ? grad_gain[i] : grad_bias[i - channels]) = sum;
    if (sums) sums[i] = sum;
  }
};

template <class T>
struct NormReluBackward {
  Table<T> input;
  Norm<T> norm;
  const double* statistics;
  const T* grad_output;
  const double* sums;  // over all ranks; null in evaluation
  T* grad_input;       // 0 for padding

  RX_HOST_DEVICE NormGradient gradient_of(int64_t c) const {
    if (!sums) return {0, 0};
    const Statistics s = Statistics::load(statistics, input.channels, c);
    const double share = -norm.scale(s, c) / max(statistics[2 * input.channels], 1.0);
    return {share * sums[c] * s.inverse_deviation(norm.eps), share * sums[input.channels + c]};
  }
};

// relu(the largest product + bias) over a cloud's rows, as BinPool compares them. Where that is 0,
// or the cloud is empty, the winner is -1.
template <class T>
struct DenseMax {
  Table<T> products;
  int64_t width;
  const double* folded;  // [channels, width + 1], the bias last
  T* largest;            // [batch, channels]
  int32_t* winners;      // the same

  RX_HOST_DEVICE void finish(int64_t b, int64_t c, T product, int32_t winner) const {
    const T top = winner < 0 ? 0 : product + T(folded[c * (width + 1) + width]);
    largest[b * products.channels + c] = relu(top);
    winners[b * products.channels + c] = top <= 0 ? -1 : winner;
  }
};

template <class T>
struct DenseMaxBackward {
  int64_t batch, size, width, channels;
  const T* values;  // [batch, size, width]
  const double* folded;
  const int32_t* winners;
  const T* grad_largest;
  T* grad_values;
  double* grad_folded;
};

// The eigensystem of the sum of (x - mean) (x - mean)^T over a cloud, largest eigenvalue first.
template <class T>
struct PrincipalFrame {
  int64_t batch;
  Cloud<T> points;
  T* frame;      // [batch, 3, 3], an axis a row
  T* variances;  // [batch, 3]
};

#define RX_KERNELS(X)                                   \
  X(farthest_point_sample, FarthestPointSample)         \
  X(gather, Gather)                                     \
  X(gather_backward, GatherBackward)                    \
  X(knn, Knn)                                           \
  X(knn_backward, KnnBackward)                          \
  X(group, Group)                                       \
  X(group_backward, GroupBackward)                      \
  X(chamfer_distance, ChamferDistance)                  \
  X(chamfer_distance_reduce, ChamferDistanceReduce)     \
  X(chamfer_distance_backward, ChamferDistanceBackward) \
  X(bin_pool, BinPool)                                  \
  X(bin_pool_backward, BinPoolBackward)                 \
  X(feature_moments, FeatureMoments)                    \
  X(hidden_moments, HiddenMoments)                      \
  X(hidden_moments_backward, HiddenMomentsBackward)     \
  X(lift_pool, LiftPool)                                \
  X(lift_pool_backward, LiftPoolBackward)               \
  X(absorb_norm, AbsorbNorm)                            \
  X(absorb_norm_backward, AbsorbNormBackward)           \
  X(track_statistics, TrackStatistics)                  \
  X(norm_relu_sums, NormReluSums)                       \
  X(norm_relu, NormRelu)                                \
  X(norm_relu_backward_sums, NormReluBackwardSums)      \
  X(norm_relu_backward, NormReluBackward)               \
  X(dense_max, DenseMax)                                \
  X(dense_max_backward, DenseMaxBackward)               \
  X(principal_frame, PrincipalFrame)

#define RX_DECLARE(name, Arguments) \
  template <class T>                \
  void name(const Context& context, const Arguments<T>& args);
RX_KERNELS(RX_DECLARE)
#undef RX_DECLARE

// Follows each kernel's definition.
#define RX_INSTANTIATE(name, Arguments)                        \
  template void name(const Context&, const Arguments<float>&); \
  template void name(const Context&, const Arguments<double>&);

// What this back end was compiled for, in words.
const char* describe_build();

}  // namespace rx
