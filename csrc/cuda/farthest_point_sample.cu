// Farthest point sampling: the choice of a method. sampling.cuh has the idea behind them.
#include "cuda/sample_by_scan.cuh"
#include "cuda/sample_in_registers.cuh"
#include "cuda/sample_in_tree.cuh"

namespace rx {
namespace {

constexpr int kWidestInRegisters = 8;  // dimensions, in float32

// A thread's registers hold this many points of three dimensions.
template <class T>
constexpr int kMostEach = 64 / sizeof(T);

template <class T>
constexpr int64_t kMostInRegisters = kMostEach<T> * kMostRegisterWarps * kWarp;

// Samples the clouds that have at most `largest` points, as far as they fit. Returns the size that
// fits.
template <class T>
int64_t launch_in_registers(const Context& context, const FarthestPointSample<T>& args,
                            int64_t typical, int64_t largest) {
  const auto run = [&](auto kernel, int each) {
    const int threads = kWarp * clamp(ceil_div(largest, each * kWarp), 1, kMostRegisterWarps);
    launch(context, kernel, args.batch, threads, args);
    return threads * each;
  };
  // Four warps, one for each of a multiprocessor's schedulers, repeat the least work.
  if constexpr (sizeof(T) == 4) {
    if (args.points.dimensions > 3) return run(sample_in_registers<T, 8, kWidestInRegisters>, 8);
    if (typical <= 4 * 4 * kWarp) return run(sample_in_registers<T, 4>, 4);
    if (typical <= 8 * 4 * kWarp) return run(sample_in_registers<T, 8>, 8);
  }
  return run(sample_in_registers<T, kMostEach<T>>, kMostEach<T>);
}

template <class T>
void launch_scan(const Context& context, const FarthestPointSample<T>& args, int64_t skipped) {
  const Cloud<T>& points = args.points;
  const int threads = clamp(round_up(points.size, kWarp), kWarp, kMostScanThreads);
  T* scratch = context.scratch<T>(points.rows(args.batch) * (points.dimensions + 1));
  launch(context, sample_by_scan<T>, args.batch, threads, args, skipped, scratch);
}

template <class T>
void launch_in_tree(const Context& context, const FarthestPointSample<T>& args) {
  const Tree<T> tree = Tree<T>::build(context, args.batch, args.points);
  const int64_t tiles = tree.slots() / kWarp;
  const SampledTree<T> all{tree, context.scratch<T>(tiles * kWarp),
                           context.scratch<Farthest<T>>(tiles)};
  launch(context, start_tiles<T>, ceil_div(tiles, 4), 4 * kWarp, args, all);
  launch(context, sample_in_tree<T>, args.batch, kTreeThreads, args, all);
}

}  // namespace

template <class T>
void farthest_point_sample(const Context& context, const FarthestPointSample<T>& args) {
  if (args.batch == 0 || args.count == 0) return;
  const int64_t size = args.points.size, mean = args.points.rows(args.batch) / args.batch;
  const bool is_wide = args.points.dimensions > 3;
  if (is_wide && (sizeof(T) == 8 || args.points.dimensions > kWidestInRegisters))
    return launch_scan(context, args, 0);

  // The host cannot see a packed batch's sizes, but a large mean or count suggests a large cloud.
  constexpr int64_t kMost = kMostInRegisters<T>;
  if (size <= kMost || (mean <= kMost / 2 && args.count <= kMost / 4)) {
    // Room for clouds well above the mean, and less of it if blocks must share multiprocessors.
    const int64_t guess = mean * (args.batch <= multiprocessors(context) ? 4 : 2);
    const int64_t fits = launch_in_registers(context, args, mean, min(size, guess));
    if (size > fits) launch_scan(context, args, fits);
    return;
  }
  constexpr int64_t kDistancesInTreesTime = 400000;
  if (is_wide || size * min(args.count, size) <= kDistancesInTreesTime)
    return launch_scan(context, args, 0);
  launch_in_tree(context, args);
}
RX_INSTANTIATE(farthest_point_sample, FarthestPointSample)

}  // namespace rx
