// Fresh memory faults in a page at a time, which for a large array can cost more than filling it.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace rx {

constexpr std::size_t kHugePage = 2 << 20, kLargeBytes = 2 * kHugePage;

// Asks Linux for huge pages wherever one fits in the array. It may decline, which costs nothing.
inline void prefer_huge_pages([[maybe_unused]] std::uintptr_t address,
                              [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kLargeBytes) return;
  const std::size_t before = -address % kHugePage;
  madvise(reinterpret_cast<void*>(address + before), (bytes - before) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

}  // namespace rx
