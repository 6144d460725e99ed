// The GPU's primitives for portable/, which its README describes. for_each is in launch.cuh.
#include "cuda/clouds.cuh"
#include "cuda/sort.cuh"
#include "cuda/team.cuh"
#include "portable/contribution.h"

namespace rx {

template <class Body>
void for_each_team(const Context& context, int64_t count, Body body) {
  for_each(context, count * kWarp, [=] __device__(int64_t i) { body(Team{}, i / kWarp); });
}

// Atomic adds, or for a fixed order, a sort by target, after which a thread sums each run.
template <class T, class Body>
void scatter_points(const Context& context, int64_t batch, int64_t edges, int64_t size, T* out,
                    Body body) {
  const int64_t count = batch * edges;
  if (!context.deterministic)
    return for_each(context, count, [=] __device__(int64_t i) {
      const int64_t b = i / edges;
      const Contribution<T> contribution = body(b, i - b * edges);
      if (contribution.index < 0 || contribution.index >= size) return;
      T* to = out + 3 * (b * size + contribution.index);
      atomicAdd(to, contribution.value.x);
      atomicAdd(to + 1, contribution.value.y);
      atomicAdd(to + 2, contribution.value.z);
    });

  if (edges > UINT32_MAX)
    throw std::length_error(
        "riconv_ext: a deterministic gradient takes at most 2^32 neighbours a cloud");
  const uint64_t nowhere = batch * size;
  Pairs pairs(context, count);
  for_each(context, count, [=] __device__(int64_t i) {
    const int64_t b = i / edges, e = i - b * edges, index = body(b, e).index;
    pairs.keys[i] = index < 0 || index >= size ? nowhere : b * size + index;
    pairs.values[i] = e;
  });
  pairs.sort(context, bits_for(nowhere + 1));
  for_each(context, count, [=] __device__(int64_t i) {
    const uint64_t target = pairs.keys[i];
    if (target == nowhere || (i > 0 && pairs.keys[i - 1] == target)) return;
    Vec3<T> sum = load_point(out, target);
    for (; i < count && pairs.keys[i] == target; ++i)
      sum = sum + body(target / size, pairs.values[i]).value;
    store_point(out, target, sum);
  });
}

// One atomic add a thread; for a fixed order, a thread instead issues all those of one channel of
// one cloud.
template <bool kWholeRows, class T, class RowOf, class ValueOf>
void scatter_rows(const Context& context, int64_t batch, int64_t cells, int64_t size,
                  int64_t channels, T* out, RowOf row_of, ValueOf value_of) {
  const int64_t sharers = context.deterministic ? 1 : max<int64_t>(cells, 1);
  fill_bytes(context, out, 0, batch * size * channels * sizeof(T));
  for_each(context, batch * sharers * channels, [=] __device__(int64_t i) {
    const int64_t job = i / channels, c = i - job * channels, b = job / sharers;
    for (int64_t cell = b * cells + job - b * sharers; cell < (b + 1) * cells; cell += sharers)
      if (const int64_t row = row_of(cell, c); row >= 0 && row < size)
        atomicAdd(out + (b * size + row) * channels + c, value_of(b, cell, c));
  });
}

#define RX_QUOTE(...) #__VA_ARGS__
#define RX_TEXT(...) RX_QUOTE(__VA_ARGS__)

const char* describe_build() {
  return "nvcc " RX_TEXT(__CUDACC_VER_MAJOR__) "." RX_TEXT(
      __CUDACC_VER_MINOR__) ", architectures " RX_TEXT(__CUDA_ARCH_LIST__);
}

}  // namespace rx

#include "portable/all.h"
