// The Python face of a back end. Every back end links this one file, and none links libtorch.
//
// A kernel is called as name(is_double, deterministic, tensor_cores, threads, device, stream,
// allocate, like, *words). A word is a tensor, None, an int or a float, and fills the next field of
// the kernel's struct in kernels.h. allocate(like, bytes) returns a tensor for scratch.
#include <pybind11/pybind11.h>

#include <string>

#include "common/pages.h"
#include "kernels.h"

namespace py = pybind11;

namespace rx {
namespace {

uint64_t to_word(py::handle value) {
  if (value.is_none()) return 0;
  if (PyLong_Check(value.ptr())) return value.cast<int64_t>();
  if (PyFloat_Check(value.ptr())) return bit_cast<uint64_t>(value.cast<double>());
  static PyObject* const kMethod = PyUnicode_InternFromString("data_ptr");
  PyObject* const address = PyObject_CallMethodNoArgs(value.ptr(), kMethod);
  if (!address) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(address).cast<uint64_t>();
}

// Keeps a call's scratch tensors alive until its work is queued.
struct Scratch {
  py::handle allocate, like;
  py::list tensors;

  static void* take(void* owner, std::size_t bytes) {
    py::gil_scoped_acquire python;
    auto& self = *static_cast<Scratch*>(owner);
    const py::object tensor = self.allocate(self.like, bytes);
    self.tensors.append(tensor);
    return reinterpret_cast<void*>(to_word(tensor));
  }
};

template <class Arguments, void (*kernel)(const Context&, const Arguments&)>
void call(const Context& context, const py::args& values) {
  uint64_t words[sizeof(Arguments) / sizeof(uint64_t)];
  if (values.size() != std::size(words))
    throw py::type_error("the kernel takes " + std::to_string(std::size(words)) +
                         " arguments; rebuild riconv_ext with `pip install .`");
  for (std::size_t i = 0; i < std::size(words); ++i) words[i] = to_word(values[i]);
  py::gil_scoped_release native;
  kernel(context, bit_cast<Arguments>(words));
}

using Call = void (*)(const Context&, const py::args&);

void define(py::module_& module, const char* name, Call for_float, Call for_double) {
  module.def(name,
             [=](bool is_double, bool deterministic, bool tensor_cores, int threads, int device,
                 uint64_t stream, py::handle allocate, py::handle like, const py::args& values) {
               Scratch scratch{allocate, like, py::list()};
               const Context context{threads,       device,       reinterpret_cast<void*>(stream),
                                     deterministic, tensor_cores, Scratch::take,
                                     &scratch};
               (is_double ? for_double : for_float)(context, values);
             });
}

}  // namespace
}  // namespace rx

PYBIND11_MODULE(kernels, module) {
  using namespace rx;
#define RX_BIND(name, Arguments) \
  define(module, #name, call<Arguments<float>, name<float>>, call<Arguments<double>, name<double>>);
  RX_KERNELS(RX_BIND)
  module.def("describe_build", describe_build);
  module.def("prefer_huge_pages", prefer_huge_pages);
  module.attr("large_bytes") = kLargeBytes;
  module.attr("lift_sizes") = py::make_tuple(kHidden, kLifted, kMaxLiftWidth, kMaxLiftSlots);
}
