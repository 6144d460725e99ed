// Farthest point sampling: the choice of a method. sampling.cuh has the idea behind them.
#include "cuda/sample_in_registers.cuh"
#include "cuda/sample_in_tree.cuh"

namespace rx {
namespace {

template <int kEach, int kMostWarps, class T>
bool try_in_registers(const Context& context, const FarthestPointSample<T>& args) {
  const int64_t warps = max<int64_t>(1, ceil_div(args.points.size, kEach * kWarp));
  if (warps > kMostWarps) return false;
  launch(context, sample_in_registers<T, kEach, kMostWarps>, args.batch, warps * kWarp, args);
  return true;
}

}  // namespace

template <class T>
void farthest_point_sample(const Context& context, const FarthestPointSample<T>& args) {
  if (args.batch * args.count == 0) return;
  if constexpr (sizeof(T) == 4) {
    if (try_in_registers<4, 4>(context, args) || try_in_registers<8, 4>(context, args) ||
        try_in_registers<16, 8>(context, args) || try_in_registers<32, 8>(context, args))
      return;
  } else if (try_in_registers<8, 16>(context, args)) {
    return;
  }
  const Tree<T> tree = Tree<T>::build(context, args.batch, args.points);
  const int64_t tiles = tree.slots() / kWarp;
  const SampledTree<T> all{tree, context.scratch<T>(tiles * kWarp),
                           context.scratch<Farthest<T>>(tiles)};
  launch(context, start_tiles<T>, ceil_div(tiles, 4), 4 * kWarp, args, all);
  launch(context, sample_in_tree<T>, args.batch, kTreeWarps * kWarp, args, all);
}
RX_INSTANTIATE(farthest_point_sample, FarthestPointSample)

}  // namespace rx
