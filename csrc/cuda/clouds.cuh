// A ptr cannot be read back to be checked, so a bad one is a device-side error, as a bad index is
// in torch. Until then, Cloud's clamps keep every access in bounds.
#pragma once

#include <cstdio>

#include "common/cloud.h"
#include "cuda/launch.cuh"

namespace rx {

template <class T>
__device__ void require_sound(const Cloud<T>& cloud, int64_t b, int64_t batch) {
  if (cloud.is_sound(b, batch)) return;
  printf("riconv_ext: a ptr must rise from 0 to the number of points, %lld\n",
         static_cast<long long>(cloud.size));
  __trap();
}

// The same for every cloud, in a launch of its own.
template <class T>
void check_ptr(const Context& context, const Cloud<T>& cloud, int64_t batch) {
  if (!cloud.ptr) return;
  for_each(context, batch, [=] __device__(int64_t b) { require_sound(cloud, b, batch); });
}

}  // namespace rx
