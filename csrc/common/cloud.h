// A batch of clouds, padded or packed.
#pragma once

#include "common/geometry.h"

namespace rx {

// Padded, it is [batch, size, dimensions]. Packed, it is [1, size, dimensions], and cloud b is rows
// ptr[b] to ptr[b + 1]. The host cannot read a GPU's ptr to check it, so every use is clamped.
template <class T>
struct Cloud {
  const T* xyz;
  const int64_t* lengths;  // [batch], or null when nothing is padding
  int64_t size;            // below 2^31
  const int64_t* ptr;      // [batch + 1], or null
  int64_t dimensions;      // 3, unless the kernel says that it takes more

  // Cloud b's first row, here and in every output that has a row for each point.
  RX_HOST_DEVICE int64_t first(int64_t b) const { return ptr ? clamp(ptr[b], 0, size) : b * size; }
  // Its rows, with any padding, and without.
  RX_HOST_DEVICE int64_t span(int64_t b) const {
    return ptr ? max<int64_t>(first(b + 1) - first(b), 0) : size;
  }
  RX_HOST_DEVICE int64_t length(int64_t b) const {
    return ptr ? span(b) : valid_length(lengths, b, size);
  }
  // The index that results give its first point.
  RX_HOST_DEVICE int64_t base(int64_t b) const { return ptr ? first(b) : 0; }
  RX_HOST_DEVICE bool is_sound(int64_t b, int64_t batch) const {
    return !ptr || (ptr[0] == 0 && ptr[b] <= ptr[b + 1] && ptr[batch] == size);
  }

  RX_HOST_DEVICE const T* of(int64_t b) const { return xyz + 3 * first(b); }
  RX_HOST_DEVICE Vec3<T> point(int64_t b, int64_t i) const { return load_point(xyz, first(b) + i); }
  // The point that cloud b's results call index 0.
  RX_HOST_DEVICE const T* indexed(int64_t b) const { return ptr ? xyz : of(b); }
  RX_HOST_DEVICE const T* row(int64_t b, int64_t i) const {
    return xyz + (first(b) + i) * dimensions;
  }

  // The first size of its tensor, and the product of the first two.
  RX_HOST_DEVICE int64_t items(int64_t batch) const { return ptr ? 1 : batch; }
  RX_HOST_DEVICE int64_t rows(int64_t batch) const { return items(batch) * size; }
  RX_HOST_DEVICE int64_t cloud_of(int64_t row, int64_t batch) const {
    return ptr ? last_cloud(batch, [&](int64_t b) { return ptr[b] <= row; }) : row / size;
  }

  // Tiles of `tile` rows, none of which straddles two clouds. Some may be empty.
  RX_HOST_DEVICE int64_t tiles(int64_t batch, int64_t tile) const {
    return ptr ? size / tile + batch : batch * ceil_div(size, tile);
  }
  RX_HOST_DEVICE int64_t first_tile(int64_t b, int64_t tile) const {
    return ptr ? first(b) / tile + b : b * ceil_div(size, tile);
  }
  RX_HOST_DEVICE int64_t cloud_of_tile(int64_t number, int64_t batch, int64_t tile) const {
    if (!ptr) return number / ceil_div(size, tile);
    return last_cloud(batch, [&](int64_t b) { return first_tile(b, tile) <= number; });
  }

  // The last cloud that `has_begun`, or else the first.
  template <class HasBegun>
  static RX_HOST_DEVICE int64_t last_cloud(int64_t batch, HasBegun has_begun) {
    int64_t low = 0;
    for (int64_t high = batch; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (has_begun(middle) ? low : high) = middle;
    }
    return low;
  }
};

}  // namespace rx
