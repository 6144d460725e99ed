// The CPU's primitives for portable/, which its README describes.
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "portable/contribution.h"

namespace rx {

struct Team {
  static constexpr int kSize = 1;
  int rank() const { return 0; }
  template <class U>
  U sum(U value) const {
    return value;
  }
  void sync() const {}
};

template <class Body>
void for_each(const Context& context, int64_t count, Body body) {
  parallel_ranges(context.threads, count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <class Body>
void for_each_team(const Context& context, int64_t count, Body body) {
  parallel_ranges(context.threads, count, 32, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(Team{}, i);
  });
}

// One thread adds up a cloud, so the order is fixed.
template <class T, class Body>
void scatter_points(const Context& context, int64_t batch, int64_t edges, int64_t size, T* out,
                    Body body) {
  parallel_ranges(context.threads, batch, 2048 / (edges + 1), [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b)
      for (int64_t e = 0; e < edges; ++e) {
        const Contribution<T> share = body(b, e);
        if (share.index < 0 || share.index >= size) continue;
        const int64_t at = b * size + share.index;
        store_point(out, at, load_point(out, at) + share.value);
      }
  });
}

const char* describe_build() {
#ifdef _OPENMP
  return "compiler " __VERSION__ ", OpenMP";
#else
  return "compiler " __VERSION__ ", plain threads";
#endif
}

}  // namespace rx

#include "portable/all.h"
