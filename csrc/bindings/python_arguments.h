// Arguments over a Python dict. Tensors are read through their public attributes, which every
// version of torch has.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "common/arguments.h"

namespace rx {

namespace py = pybind11;

// Made once and never freed, since they are used until the interpreter ends.
struct TorchNames {
  static py::handle intern(const char* name) { return PyUnicode_InternFromString(name); }
  static py::handle dtype_named(const char* name) {
    return py::getattr(py::module_::import("torch"), name).release();
  }
  static const TorchNames& get() {
    static const TorchNames names;
    return names;
  }

  py::handle shape = intern("shape"), dtype = intern("dtype"), device = intern("device"),
             is_cpu = intern("is_cpu"), is_contiguous = intern("is_contiguous"),
             data_ptr = intern("data_ptr"), get_device = intern("get_device"),
             itemsize = intern("itemsize");
  py::handle dtypes[int(Dtype::kAny)] = {dtype_named("float32"), dtype_named("float64"),
                                         dtype_named("int64"), dtype_named("int32"),
                                         dtype_named("uint8")};
};

inline py::object call_method(py::handle object, py::handle name) {
  PyObject* const result = PyObject_CallMethodNoArgs(object.ptr(), name.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline void* address_of(py::handle tensor) {
  return PyLong_AsVoidPtr(call_method(tensor, TorchNames::get().data_ptr).ptr());
}

class PythonArguments final : public Arguments {
 public:
  PythonArguments(const char* kernel, py::handle like, const py::dict& given)
      : kernel_(kernel), like_(like), on_cpu_(is_on_cpu(like)) {
    require(given.size() <= kMostGiven, "the arguments are few enough");
    for (const auto [name, value] : given) {
      given_[count_].name = PyUnicode_AsUTF8(name.ptr());
      if (!given_[count_].name) throw py::error_already_set();
      given_[count_++].value = value;
    }
  }

  bool is_double() const {
    return py::getattr(like_, names_.dtype).is(names_.dtypes[int(Dtype::kFloat64)]);
  }
  int device_index() const {
    return on_cpu_ ? 0 : call_method(like_, names_.get_device).cast<int>();
  }
  void require_all_read() const {
    for (int i = 0; i < count_; ++i)
      if (!given_[i].was_read && !given_[i].value.is_none()) mismatch("takes no ", given_[i].name);
  }

  bool is_given(const char* name) override {
    const Given* given = search(name);
    return given && !given->value.is_none();
  }
  int64_t size(const char* name, int axis, int64_t least, int64_t most) override {
    const py::handle shape = shape_of(find(name));
    if (axis >= PyTuple_GET_SIZE(shape.ptr())) fail(name, "more dimensions", text(shape));
    const int64_t size = size_at(shape, axis);
    if (size < least || size > most)
      fail(name, "a size " + range(least, most) + " on axis " + std::to_string(axis), text(shape));
    return size;
  }
  int64_t item_bytes(const char* name) override {
    return py::getattr(find(name).value, names_.itemsize).cast<int64_t>();
  }
  int64_t integer(const char* name, int64_t least, int64_t most) override {
    const int64_t value = PyLong_AsLongLong(find(name).value.ptr());
    if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
    if (value < least || value > most)
      fail(name, "a value " + range(least, most), std::to_string(value));
    return value;
  }
  double real(const char* name) override { return find(name).value.cast<double>(); }
  void require(bool holds, const char* rule) override {
    if (!holds) throw py::value_error(prefix() + "it must be that " + rule);
  }

 private:
  static constexpr std::size_t kMostGiven = 48;

  struct Given {
    const char* name;
    py::handle value;
    py::object shape;
    bool was_read = false;
  };

  void* data(const char* name, Dtype dtype, Shape wanted) override {
    Given& given = find(name);
    const py::handle tensor = given.value, shape = shape_of(given);
    bool fits = std::size_t(PyTuple_GET_SIZE(shape.ptr())) == wanted.size();
    for (std::size_t axis = 0; fits && axis < wanted.size(); ++axis)
      fits = size_at(shape, axis) == wanted.begin()[axis];
    if (!fits) fail(name, "shape " + text(wanted), text(shape));
    if (const py::object own = py::getattr(tensor, names_.dtype);
        dtype != Dtype::kAny && !own.is(names_.dtypes[int(dtype)]))
      throw py::type_error(complaint(name, "dtype " + text(names_.dtypes[int(dtype)]), text(own)));
    if (on_cpu_ ? !is_on_cpu(tensor) : !device_of(tensor).equal(device_of(like_)))
      fail(name, "device " + text(device_of(like_)), text(device_of(tensor)));
    if (!call_method(tensor, names_.is_contiguous).is(py::handle(Py_True)))
      fail(name, "contiguous strides", text(tensor.attr("stride")()));
    void* const address = address_of(tensor);
    if (address) return address;
    if (std::find(wanted.begin(), wanted.end(), 0) == wanted.end())
      fail(name, "memory of its own", "none");
    alignas(64) static char nothing;  // null would say that the tensor was not given
    return &nothing;
  }

  // Fields are mostly read in the order that they were given, so the search starts at the last.
  Given* search(const char* name) {
    for (int step = 0; step < count_; ++step) {
      if (std::strcmp(given_[last_].name, name) == 0) return &given_[last_];
      last_ = last_ + 1 < count_ ? last_ + 1 : 0;
    }
    return nullptr;
  }
  Given& find(const char* name) {
    Given* const given = search(name);
    if (!given) mismatch("needs ", name);
    if (given->value.is_none()) fail(name, "a value", "None");
    given->was_read = true;
    return *given;
  }

  py::handle shape_of(Given& given) const {
    if (!given.shape) given.shape = py::tuple(py::getattr(given.value, names_.shape));
    return given.shape;
  }
  static int64_t size_at(py::handle shape, int axis) {
    return PyLong_AsLongLong(PyTuple_GET_ITEM(shape.ptr(), axis));
  }
  bool is_on_cpu(py::handle tensor) const {
    return py::getattr(tensor, names_.is_cpu).is(py::handle(Py_True));
  }
  py::object device_of(py::handle tensor) const { return py::getattr(tensor, names_.device); }

  static std::string text(py::handle object) {
    return py::str(py::isinstance<py::tuple>(object)
                       ? py::list(py::reinterpret_borrow<py::object>(object))
                       : object);
  }
  static std::string text(Shape shape) {
    py::list sizes;
    for (const int64_t size : shape) sizes.append(size);
    return text(sizes);
  }
  static std::string range(int64_t least, int64_t most) {
    return "from " + std::to_string(least) + " to " + std::to_string(most);
  }
  std::string prefix() const { return std::string("riconv_ext's ") + kernel_ + ": "; }
  std::string complaint(const char* name, const std::string& wanted,
                        const std::string& found) const {
    return prefix() + name + " must have " + wanted + ", not " + found;
  }
  [[noreturn]] void fail(const char* name, const std::string& wanted,
                         const std::string& found) const {
    throw py::value_error(complaint(name, wanted, found));
  }
  [[noreturn]] void mismatch(const char* how, const char* name) const {
    throw py::type_error(prefix() + "the kernel " + how + name +
                         "; if it was built from other sources, run `pip install .` again");
  }

  const TorchNames& names_ = TorchNames::get();
  const char* kernel_;
  py::handle like_;
  bool on_cpu_;
  Given given_[kMostGiven];
  int count_ = 0, last_ = 0;
};

}  // namespace rx
