#include "scheduler.h"

#include <ucontext.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
[[gnu::visibility("default")]] long emulated_launches = 0;

namespace emulator {
namespace {

constexpr unsigned kLanes = 32;
constexpr std::size_t kStackBytes = 256 << 10;

// swapcontext makes a system call each time, so it only starts a fibre.
using Place = void* [5];

[[gnu::noinline, gnu::no_sanitize_address]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(Place from, Place to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

struct Fibre {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Place place;
  Wait waiting = Wait::kNone;
  uint64_t value = 0;
};

std::vector<std::unique_ptr<Fibre>> fibres;
Fibre* current;
Place scheduler;
uint64_t brought[kLanes];  // at the running warp's last meeting
const std::function<void()>* running_kernel;

void fibre_main() {
  for (;;) {
    meet(Wait::kFinished);
    (*running_kernel)();
  }
}

[[gnu::noinline, gnu::no_sanitize_address]] void add_fibre() {
  static ucontext_t context;
  current = fibres.emplace_back(new Fibre).get();
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = current->stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fibre_main, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

unsigned in_order(unsigned i, unsigned count, bool flipped) { return flipped ? count - 1 - i : i; }

// Runs a warp until its threads have finished or reached the block's barrier. True for the barrier.
bool run_warp(unsigned first, bool flipped) {
  for (;;) {
    for (unsigned i = 0; i < kLanes; ++i) {
      threadIdx = first + in_order(i, kLanes, flipped);
      current = fibres[threadIdx.x].get();
      if (current->waiting != Wait::kFinished) switch_to(scheduler, current->place);
    }
    const Wait reason = fibres[first]->waiting;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      brought[lane] = fibres[first + lane]->value;
      if (fibres[first + lane]->waiting == reason) continue;
      fibres.clear();
      throw std::runtime_error("emulator: the lanes of a warp wait for different things");
    }
    if (reason >= Wait::kBlockBarrier) return reason == Wait::kBlockBarrier;
  }
}

// Returns how many wait at the block's barrier.
unsigned run_warps(unsigned warps, bool flipped) {
  unsigned waiting = 0;
  for (unsigned w = 0; w < warps; ++w)
    waiting += run_warp(kLanes * in_order(w, warps, flipped), flipped);
  return waiting;
}

}  // namespace

const uint64_t* meet(Wait reason, uint64_t value) {
  current->waiting = reason;
  current->value = value;
  switch_to(current->place, scheduler);
  return brought;
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static std::mutex one_grid;
  const std::lock_guard lock(one_grid);
  if (threads % kLanes || threads > 1024) throw std::runtime_error("emulator: bad block size");
  while (fibres.size() < threads) add_fibre();
  const long grids = ++emulated_launches;
  running_kernel = &kernel;
  gridDim = blocks;
  blockDim = threads;
  for (unsigned b = 0; b < blocks; ++b) {
    // Like a GPU's, the order differs between launches.
    blockIdx = in_order(b, blocks, grids % 3 == 0);
    const bool flipped = (b + grids / 2) % 2;
    for (unsigned t = 0; t < threads; ++t) fibres[t]->waiting = Wait::kNone;
    // Warps may leave before the block's first barrier. The rest must finish together.
    const unsigned staying = run_warps(threads / kLanes, flipped);
    for (unsigned waiting = staying; waiting;) {
      waiting = run_warps(threads / kLanes, flipped);
      if (waiting == 0 || waiting == staying) continue;
      fibres.clear();
      throw std::runtime_error("emulator: a warp finished while others wait at a barrier");
    }
  }
}

}  // namespace emulator
