// The named arguments of one call from Python. A kernel's struct reads each of its fields from
// here, and so declares its name, type and shape. Whatever does not match is an exception.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "common/context.h"

namespace rx {

enum class Dtype { kFloat32, kFloat64, kInt64, kInt32, kUint8, kAny };

template <class U>
constexpr Dtype kDtype = std::is_same_v<U, float>     ? Dtype::kFloat32
                         : std::is_same_v<U, double>  ? Dtype::kFloat64
                         : std::is_same_v<U, int64_t> ? Dtype::kInt64
                         : std::is_same_v<U, int32_t> ? Dtype::kInt32
                         : std::is_same_v<U, uint8_t> ? Dtype::kUint8
                                                      : Dtype::kAny;

using Shape = std::initializer_list<int64_t>;

// Kernels count within a cloud in 32 bits, and round sizes up to tiles.
constexpr int64_t kMaxSize = (int64_t{1} << 31) - (1 << 16);

class Arguments {
 public:
  // A contiguous tensor on the call's device. U is `char` for any dtype.
  template <class U>
  U* tensor(const char* name, Shape shape) {
    static_assert(kDtype<U> != Dtype::kAny || std::is_same_v<U, char>);
    return static_cast<U*>(data(name, kDtype<U>, shape));
  }

  // Null for None.
  template <class U>
  U* optional(const char* name, Shape shape) {
    return is_given(name) ? tensor<U>(name, shape) : nullptr;
  }

  virtual bool is_given(const char* name) = 0;
  virtual int64_t size(const char* name, int axis, int64_t least = 0, int64_t most = kMaxSize) = 0;
  virtual int64_t item_bytes(const char* name) = 0;
  virtual int64_t integer(const char* name, int64_t least = 0, int64_t most = kMaxSize) = 0;
  virtual double real(const char* name) = 0;
  bool flag(const char* name) { return integer(name, 0, 1); }

  // For what shapes cannot say.
  virtual void require(bool holds, const char* rule) = 0;

 protected:
  virtual void* data(const char* name, Dtype dtype, Shape shape) = 0;
  ~Arguments() = default;
};

}  // namespace rx

// Declares `name(context, Struct<T>)`, which each back end defines. The bindings also export it.
#define RX_DECLARE(name, Struct) \
  template <class T>             \
  void name(const Context& context, const Struct<T>& args)
#ifndef RX_KERNEL
#define RX_KERNEL RX_DECLARE
#endif

// Follows each kernel's definition.
#define RX_INSTANTIATE(name, Struct)                        \
  template void name(const Context&, const Struct<float>&); \
  template void name(const Context&, const Struct<double>&);
