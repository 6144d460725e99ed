// Threads: torch's own OpenMP pool where the compiler has OpenMP, else threads of our own.
#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "common/context.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace rx {

// Runs body(i) for each i below count. Each thread starts on its own range, the part of a tensor
// that torch's loops leave in its caches too, and then helps with the others'.
template <class Body>
void parallel_for(int threads, int64_t count, Body body) {
  if (threads <= 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  struct alignas(64) Range {
    std::atomic<int64_t> taken{0};
  };
  std::vector<Range> ranges(threads);
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&](int thread) {
    try {
      for (int step = 0; step < threads; ++step) {
        const int s = (thread + step) % threads;
        const int64_t begin = ceil_div(count * s, threads);
        const int64_t end = ceil_div(count * (s + 1), threads);
        std::atomic<int64_t>& taken = ranges[s].taken;  // read first, since most will have run out
        for (int64_t i; begin + taken < end && (i = begin + taken++) < end;) body(i);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
#ifdef _OPENMP
  // Always the whole pool: OpenMP would end the spare threads of a smaller team.
#pragma omp parallel num_threads(threads)
  work(omp_get_thread_num());
#else
  std::vector<std::thread> helpers;
  for (int t = 1; t < min<int64_t>(threads, count); ++t) helpers.emplace_back(work, t);
  work(0);
  for (std::thread& helper : helpers) helper.join();
#endif
  if (failure) std::rethrow_exception(failure);
}

// Runs body(begin, end) over ranges that cover [0, count), each at least `grain` long.
template <class Body>
void parallel_ranges(int threads, int64_t count, int64_t grain, Body body) {
  const int64_t ranges = clamp(count / max<int64_t>(grain, 1), 1, threads > 1 ? 16 * threads : 1);
  parallel_for(threads, ranges,
               [&](int64_t r) { body(count * r / ranges, count * (r + 1) / ranges); });
}

// Runs body(b, threads) for each cloud: a cloud a thread while there are enough to go round, and
// then all threads on each cloud that is left.
template <class Body>
void parallel_clouds(int threads, int64_t batch, Body body) {
  const int64_t shared = batch < 4 * threads ? batch % threads : 0;
  parallel_for(threads, batch - shared, [&](int64_t b) { body(b, 1); });
  for (int64_t b = batch - shared; b < batch; ++b) body(b, threads);
}

// Runs body(b, begin, end) over each cloud's channels, cut into strips where the clouds are too few
// to go round and their `rows` make that worth it.
template <class Body>
void parallel_strips(int threads, int64_t batch, int64_t rows, int64_t channels, Body body) {
  constexpr int64_t kLine = 16;  // channels in a cache line
  parallel_clouds(
      batch * rows * channels < 16384 ? 1 : threads, batch, [&](int64_t b, int sharing) {
        const int64_t lines = ceil_div(channels, kLine), strips = clamp(lines / 4, 1, sharing);
        parallel_for(sharing, strips, [&](int64_t s) {
          body(b, lines * s / strips * kLine, min(lines * (s + 1) / strips * kLine, channels));
        });
      });
}

// total[0..size) = the sum of what body(begin, end, partial) adds to zeros, over ranges that cover
// [0, count). The ranges do not depend on the number of threads, so neither does the sum.
template <class Body>
void parallel_sum(int threads, int64_t count, int64_t grain, int64_t size, double* total,
                  Body body) {
  const int64_t ranges = clamp(count / max<int64_t>(grain, 1), 1, 64), stride = size + 16;
  std::vector<double> partials(ranges * stride);
  parallel_for(threads, ranges, [&](int64_t r) {
    body(count * r / ranges, count * (r + 1) / ranges, &partials[r * stride]);
  });
  for (int64_t i = 0; i < size; ++i) total[i] = 0;
  for (int64_t r = 0; r < ranges; ++r)
    for (int64_t i = 0; i < size; ++i) total[i] += partials[r * stride + i];
}

}  // namespace rx
