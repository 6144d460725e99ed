// Picking rows by index: a thread copies one unit of a row, as wide as the rows' alignment allows,
// so a warp reads whole rows and writes one run.
#include <cstdio>

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "kernels/gather.h"

namespace rx {
namespace {

template <class Unit, class T>
void copy_rows(const Context& context, const Gather<T>& args) {
  const int64_t units = args.row_bytes / sizeof(Unit);
  for_each(context, args.batch * args.count * units, [=] __device__(int64_t at) {
    const int64_t row = at / units, unit = at - row * units, index = args.indices[row];
    Unit value{};
    if (index >= 0 && index < args.size) {
      const int64_t source = row / args.count * args.size + index;
      value = reinterpret_cast<const Unit*>(args.values)[source * units + unit];
    } else if (index != -1 && unit == 0) {
      // As in torch's own indexing: an exception would have to wait for the GPU.
      printf("riconv_ext: indices must be from -1 to %lld, not %lld\n",
             static_cast<long long>(args.size - 1), static_cast<long long>(index));
      __trap();
    }
    reinterpret_cast<Unit*>(args.rows)[at] = value;
  });
}

}  // namespace

template <class T>
void gather(const Context& context, const Gather<T>& args) {
  const uintptr_t alignment = reinterpret_cast<uintptr_t>(args.values) | args.row_bytes;
  if (alignment % 16 == 0)
    copy_rows<Packed<uint32_t, 4>>(context, args);
  else if (alignment % 4 == 0)
    copy_rows<uint32_t>(context, args);
  else
    copy_rows<uint8_t>(context, args);
}
RX_INSTANTIATE(gather, Gather)

}  // namespace rx
