// What a kernel must know of a torch tensor. DLPack's C exchange table gives it all in one call,
// four times as fast as the tensor's attributes, which serve subclasses and any torch without the
// table.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>

#include "common/arguments.h"

namespace rx {

namespace py = pybind11;

// The layouts of DLPack 1.x, as far as they are used.
namespace dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2 };
enum Code : uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2 };

struct Tensor {
  char* data;
  DeviceType device_type;
  int32_t device_index, rank;
  Code code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
};

struct ExchangeTable {
  uint32_t major, minor;
  void* unused[4];
  int (*describe)(void* python_object, Tensor* out);
};

}  // namespace dlpack

// In the order of Dtype.
struct DtypeName {
  const char* name;
  dlpack::Code code;
  int bits;
};
constexpr DtypeName kDtypeNames[] = {{"float32", dlpack::kFloat, 32},
                                     {"float64", dlpack::kFloat, 64},
                                     {"int64", dlpack::kInt, 64},
                                     {"int32", dlpack::kInt, 32},
                                     {"uint8", dlpack::kUnsigned, 8}};

// Looked up at import and never freed, since they are used until the interpreter ends.
struct Torch {
  py::handle module = py::module_::import("torch").release();
  py::handle tensor = py::getattr(module, "Tensor").release();
  py::handle parameter = py::getattr(module.attr("nn"), "Parameter").release();
  const dlpack::ExchangeTable* table = find_table();

  static const Torch& get() {
    static const Torch torch;
    return torch;
  }

 private:
  const dlpack::ExchangeTable* find_table() const {
    const py::object capsule = py::getattr(tensor, "__dlpack_c_exchange_api__", py::none());
    if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
    const auto* found = static_cast<const dlpack::ExchangeTable*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    return found->major == 1 && found->describe ? found : nullptr;
  }
};

class TensorFacts {
 public:
  static constexpr int kCpu = -1, kNoMemory = -2, kMostAxes = 4;

  TensorFacts() = default;
  explicit TensorFacts(py::handle tensor) {
    if (!read_by_dlpack(tensor)) read_by_attributes(tensor);
  }

  void* address;
  Dtype dtype;
  int item_bytes;
  int device;  // a GPU's number, kCpu or kNoMemory
  int rank;
  int64_t sizes[kMostAxes];  // the first few
  bool is_contiguous;

 private:
  bool read_by_dlpack(py::handle tensor) {
    const Torch& torch = Torch::get();
    const py::handle type = py::type::handle_of(tensor);
    if (!torch.table || !(type.is(torch.tensor) || type.is(torch.parameter))) return false;
    dlpack::Tensor given;
    if (torch.table->describe(tensor.ptr(), &given) != 0) {  // a meta tensor, for one
      PyErr_Clear();
      return false;
    }
    address = given.data + given.byte_offset;
    dtype = find_dtype(
        [&](const DtypeName& each) { return each.code == given.code && each.bits == given.bits; });
    item_bytes = given.bits * given.lanes / 8;
    const bool is_cuda = given.device_type == dlpack::kCuda;
    device = is_cuda ? given.device_index : given.device_type == dlpack::kCpu ? kCpu : kNoMemory;
    rank = given.rank;
    std::copy_n(given.sizes, min(rank, kMostAxes), sizes);
    is_contiguous = true;
    int64_t elements = 1;
    for (int axis = rank - 1; axis >= 0; elements *= given.sizes[axis--])
      is_contiguous &= given.sizes[axis] == 1 || given.strides[axis] == elements;
    is_contiguous |= elements == 0;
    return true;
  }

  void read_by_attributes(py::handle tensor) {
    static const py::handle kNames[] = {
        intern("shape"),    intern("dtype"),      intern("itemsize"),     intern("is_cpu"),
        intern("data_ptr"), intern("get_device"), intern("is_contiguous")};
    const auto& [shape, own_dtype, itemsize, is_cpu, data_ptr, get_device, contiguous] = kNames;
    static const py::handle kDtypes[] = {named(0), named(1), named(2), named(3), named(4)};
    const py::tuple all_sizes = py::getattr(tensor, shape);
    rank = all_sizes.size();
    for (int axis = 0; axis < min(rank, kMostAxes); ++axis)
      sizes[axis] = all_sizes[axis].cast<int64_t>();
    const py::object given = py::getattr(tensor, own_dtype);
    dtype =
        find_dtype([&](const DtypeName& each) { return given.is(kDtypes[&each - kDtypeNames]); });
    item_bytes = py::getattr(tensor, itemsize).cast<int>();
    device = py::getattr(tensor, is_cpu).cast<bool>() ? kCpu : call(tensor, get_device).cast<int>();
    if (device < 0 && !py::getattr(tensor, is_cpu).cast<bool>()) device = kNoMemory;
    address = PyLong_AsVoidPtr(call(tensor, data_ptr).ptr());
    is_contiguous = call(tensor, contiguous).cast<bool>();
  }

  template <class Matches>
  static Dtype find_dtype(Matches matches) {
    return Dtype(std::find_if(kDtypeNames, std::end(kDtypeNames), matches) - kDtypeNames);
  }
  static py::handle intern(const char* name) { return PyUnicode_InternFromString(name); }
  static py::handle named(int dtype) {
    return py::getattr(Torch::get().module, kDtypeNames[dtype].name).release();
  }
  static py::object call(py::handle object, py::handle method) {
    PyObject* const result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }
};

}  // namespace rx
