// The CPU's primitives for portable/, which its README describes.
#include <algorithm>

#include "cpu/clouds.h"
#include "cpu/team.h"
#include "portable/contribution.h"

namespace rx {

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
        const Contribution<T> contribution = body(b, e);
        if (contribution.index < 0 || contribution.index >= size) continue;
        const int64_t at = b * size + contribution.index;
        store_point(out, at, load_point(out, at) + contribution.value);
      }
  });
}

// A thread owns a cloud's strip of channels, so no two add to one address.
template <bool kWholeRows, class T, class RowOf, class ValueOf>
void scatter_rows(const Context& context, int64_t batch, int64_t cells, int64_t size,
                  int64_t channels, T* out, RowOf row_of, ValueOf value_of) {
  parallel_strips(context.threads, batch, cells + size, channels,
                  [&](int64_t b, int64_t begin, int64_t end) {
                    T* __restrict const rows = out + b * size * channels;
                    if (end - begin == channels)
                      std::fill_n(rows, size * channels, 0);
                    else
                      for (int64_t row = 0; row < size; ++row)
                        std::fill_n(rows + row * channels + begin, end - begin, 0);
                    const ValueOf value = value_of;  // a copy that the stores cannot change
                    for (int64_t cell = b * cells; cell < (b + 1) * cells; ++cell) {
                      if constexpr (kWholeRows) {
                        const int64_t row = row_of(cell, 0);
                        if (row < 0 || row >= size) continue;
                        for (int64_t c = begin; c < end; ++c)
                          rows[row * channels + c] += value(b, cell, c);
                      } else {
                        for (int64_t c = begin; c < end; ++c)
                          if (const int64_t row = row_of(cell, c); row >= 0 && row < size)
                            rows[row * channels + c] += value(b, cell, c);
                      }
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
