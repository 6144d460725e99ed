// CUB's radix sort, compiled once.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/launch.cuh"
#include "cuda/sort.cuh"

namespace rx {

Pairs::Pairs(const Context& context, int64_t count)
    : count(count),
      keys(context.scratch<uint64_t>(3 * count)),
      spare_keys(keys + count),
      values(reinterpret_cast<uint32_t*>(keys + 2 * count)),
      spare_values(values + count) {}

void Pairs::sort(const Context& context, int bits) {
  if (count == 0 || bits == 0) return;
  cub::DoubleBuffer<uint64_t> both_keys(keys, spare_keys);
  cub::DoubleBuffer<uint32_t> both_values(values, spare_values);
  std::size_t bytes = 0;
  const auto run = [&](void* room) {
    check(cub::DeviceRadixSort::SortPairs(room, bytes, both_keys, both_values, count, 0, bits,
                                          stream_of(context)));
  };
  run(nullptr);  // only sets `bytes`
  run(context.scratch<char>(bytes + 1));
  keys = both_keys.Current();
  spare_keys = both_keys.Alternate();
  values = both_values.Current();
  spare_values = both_values.Alternate();
}

}  // namespace rx
