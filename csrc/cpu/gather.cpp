// Picking rows by index: each is one copy, and threads take runs of them.
#include <cstring>
#include <stdexcept>
#include <string>

#include "cpu/parallel.h"
#include "kernels/gather.h"

namespace rx {
namespace {

template <class T>
RX_HOST_DEVICE void copy_rows(const Gather<T> args, int64_t bytes, int64_t begin, int64_t end) {
  for (int64_t b = begin / args.count, at = begin; at < end; ++b) {
    const char* values = args.values + b * args.size * bytes;
    for (const int64_t stop = min(end, (b + 1) * args.count); at < stop; ++at) {
      const int64_t index = args.indices[at];
      if (index >= 0 && index < args.size)
        memcpy(args.rows + at * bytes, values + index * bytes, bytes);
      else if (index == -1)
        memset(args.rows + at * bytes, 0, bytes);
      else
        throw std::out_of_range("indices must be from -1 to " + std::to_string(args.size - 1) +
                                ", not " + std::to_string(index));
    }
  }
}

}  // namespace

template <class T>
void gather(const Context& context, const Gather<T>& args) {
  constexpr int kPointBytes = 3 * sizeof(T);  // a size that is known here needs no call to copy
  const int64_t rows = args.batch * args.count, bytes = args.row_bytes;
  if (rows * bytes == 0) return;
  parallel_ranges(context.threads, rows, 65536 / (bytes + 16), [&](int64_t begin, int64_t end) {
    if (bytes == kPointBytes)
      copy_rows(args, kPointBytes, begin, end);
    else
      copy_rows(args, bytes, begin, end);
  });
}
RX_INSTANTIATE(gather, Gather)

}  // namespace rx
