// Runs a CUDA grid on one CPU thread, with a fibre for each of a block's threads.
//
// A thread runs alone until it has to wait, and a warp runs alone until its block's next barrier,
// so a missing barrier or __syncwarp reads stale data every time. The order of blocks, warps and
// lanes flips from one block to the next, which shows races in both directions.
#pragma once

#include <cstdint>
#include <functional>

struct dim3 {
  unsigned x = 1;
  dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
[[gnu::visibility("default")]] extern long emulated_launches;  // memsets too; the tests read it

namespace emulator {

enum class Wait { kNone, kShuffle, kBallot, kWarpBarrier, kBlockBarrier, kFinished };

// Throws if the lanes of a warp part ways at an operation that needs them all.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Waits for the rest of the warp or block. Returns the 32 values that the warp's lanes brought.
const uint64_t* meet(Wait reason, uint64_t value = 0);

}  // namespace emulator
