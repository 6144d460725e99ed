// Arguments over a Python dict.
#pragma once

#include <cstring>
#include <string>

#include "bindings/tensor_facts.h"

namespace rx {

class PythonArguments final : public Arguments {
 public:
  PythonArguments(const char* kernel, py::handle like, const py::dict& given)
      : kernel_(kernel), like_(like), like_facts_(like) {
    require(given.size() <= kMostGiven, "the arguments are few enough");
    for (const auto [name, value] : given) {
      const char* const text = PyUnicode_AsUTF8(name.ptr());
      if (!text) throw py::error_already_set();
      Given& next = given_[count_++];
      next.name = text;
      next.value = value.ptr();
      next.was_read = false;
      next.has_facts = false;
    }
  }

  bool is_double() const { return like_facts_.dtype == Dtype::kFloat64; }
  int device_index() const { return max(like_facts_.device, 0); }
  void require_all_read() const {
    for (int i = 0; i < count_; ++i)
      if (!given_[i].was_read && given_[i].value != Py_None) mismatch("takes no ", given_[i].name);
  }

  bool is_given(const char* name) override {
    const Given* given = search(name);
    return given && given->value != Py_None;
  }
  int64_t size(const char* name, int axis, int64_t least, int64_t most) override {
    Given& given = find(name);
    const TensorFacts& facts = facts_of(given);
    if (axis >= facts.rank) fail(name, "more dimensions", attribute(given, "shape"));
    const int64_t size = facts.sizes[axis];
    if (size < least || size > most)
      fail(name, "a size " + range(least, most) + " on axis " + std::to_string(axis),
           attribute(given, "shape"));
    return size;
  }
  int64_t item_bytes(const char* name) override { return facts_of(find(name)).item_bytes; }
  int64_t integer(const char* name, int64_t least, int64_t most) override {
    const int64_t value = PyLong_AsLongLong(find(name).value);
    if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
    if (value < least || value > most)
      fail(name, "a value " + range(least, most), std::to_string(value));
    return value;
  }
  double real(const char* name) override { return py::cast<double>(py::handle(find(name).value)); }
  void require(bool holds, const char* rule) override {
    if (!holds) throw py::value_error(prefix() + "it must be that " + rule);
  }

 private:
  static constexpr std::size_t kMostGiven = 48;

  struct Given {
    const char* name;
    PyObject* value;
    bool was_read, has_facts;
    TensorFacts facts;
  };

  void* data(const char* name, Dtype dtype, Shape wanted) override {
    Given& given = find(name);
    const TensorFacts& facts = facts_of(given);
    require(wanted.size() <= TensorFacts::kMostAxes, "no tensor has more than four axes");
    if (facts.rank != int(wanted.size()) || !std::equal(wanted.begin(), wanted.end(), facts.sizes))
      fail(name, "shape " + text(wanted), attribute(given, "shape"));
    if (dtype != Dtype::kAny && facts.dtype != dtype)
      throw py::type_error(complaint(name,
                                     std::string("dtype torch.") + kDtypeNames[int(dtype)].name,
                                     attribute(given, "dtype")));
    if (facts.device != like_facts_.device)
      fail(name, "device " + text(like_.attr("device")), attribute(given, "device"));
    if (!facts.is_contiguous)
      fail(name, "contiguous strides", text(py::handle(given.value).attr("stride")()));
    if (facts.address) return facts.address;
    if (std::find(wanted.begin(), wanted.end(), 0) == wanted.end())
      fail(name, "memory of its own", "none");
    alignas(64) static char nothing;  // null would say that the tensor was not given
    return &nothing;
  }

  // Fields are mostly read in the order that they were given, so the search starts at the last.
  Given* search(const char* name) {
    for (int step = 0; step < count_; ++step) {
      const char* const own = given_[last_].name;
      if (own[0] == name[0] && std::strcmp(own, name) == 0) return &given_[last_];
      last_ = last_ + 1 < count_ ? last_ + 1 : 0;
    }
    return nullptr;
  }
  Given& find(const char* name) {
    Given* const given = search(name);
    if (!given) mismatch("needs ", name);
    if (given->value == Py_None) fail(name, "a value", "None");
    given->was_read = true;
    return *given;
  }

  static const TensorFacts& facts_of(Given& given) {
    if (!given.has_facts) given.facts = TensorFacts(given.value);
    given.has_facts = true;
    return given.facts;
  }

  static std::string attribute(const Given& given, const char* name) {
    return text(py::getattr(given.value, name));
  }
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

  const char* kernel_;
  py::handle like_;
  TensorFacts like_facts_;
  Given given_[kMostGiven];
  int count_ = 0, last_ = 0;
};

}  // namespace rx
