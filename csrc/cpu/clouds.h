// Sharing a batch of clouds among threads.
#pragma once

#include <stdexcept>
#include <string>

#include "common/cloud.h"
#include "cpu/parallel.h"

namespace rx {

template <class T>
void check_ptr(const Context&, const Cloud<T>& cloud, int64_t batch) {
  if (!cloud.ptr) return;
  const auto refuse = [&](const char* fault, int64_t value) {
    throw std::invalid_argument("a ptr must rise from 0 to the number of points, " +
                                std::to_string(cloud.size) + ", but this one " + fault + " " +
                                std::to_string(value));
  };
  if (cloud.ptr[0] != 0) refuse("starts at", cloud.ptr[0]);
  if (cloud.ptr[batch] != cloud.size) refuse("ends at", cloud.ptr[batch]);
  for (int64_t b = 0; b < batch; ++b)
    if (!cloud.is_sound(b, batch)) refuse("falls to", cloud.ptr[b + 1]);
}

constexpr int64_t kLeastForThreads = 128;  // points; fewer take less time than waking a thread

// Runs body(b, threads) for each pair of clouds. A pair that is more than one thread's part of the
// batch gets them all.
template <class T, class Body>
void for_each_cloud(const Context& context, int64_t batch, const Cloud<T>& first,
                    const Cloud<T>& second, Body body) {
  const int threads = context.threads;
  check_ptr(context, first, batch);
  check_ptr(context, second, batch);
  const auto work = [&](int64_t b) { return first.length(b) + second.length(b); };
  int64_t total = 0, most = 0;
  for (int64_t b = 0; b < batch; ++b) {
    total += work(b);
    most = max(most, work(b));
  }
  if (total < kLeastForThreads) return parallel_clouds(1, batch, body);
  if (most * threads <= total) return parallel_clouds(threads, batch, body);
  const auto is_large = [&](int64_t b) { return work(b) * threads > total; };
  parallel_for(most == total ? 1 : threads, batch, [&](int64_t b) {
    if (!is_large(b)) body(b, 1);
  });
  for (int64_t b = 0; b < batch; ++b)
    if (is_large(b)) body(b, threads);
}

}  // namespace rx
