// The Python face of a back end. Every back end links this one file, and none links libtorch.
//
// A kernel is called as name(like, arguments, deterministic, threads, stream, allocate,
// all_reduce). The tensor `like` gives the precision and the device. `arguments` is a dict, which
// the kernel's struct reads and checks. allocate(like, bytes) returns a tensor for scratch, and
// all_reduce, if it is not None, sums such a tensor of doubles over the ranks.
#include <pybind11/pybind11.h>

#include <vector>

#include "bindings/python_arguments.h"
#include "common/pages.h"

namespace rx {
namespace {

// Keeps a call's scratch tensors alive until its work is queued.
struct Callbacks {
  py::handle like, allocate, all_reduce;
  std::vector<py::object> scratch;

  static void* take_scratch(void* owner, std::size_t bytes) {
    py::gil_scoped_acquire python;
    auto& self = *static_cast<Callbacks*>(owner);
    return TensorFacts(self.scratch.emplace_back(self.allocate(self.like, bytes))).address;
  }

  static void sum_over_ranks(void* owner, void* sums) {
    py::gil_scoped_acquire python;
    auto& self = *static_cast<Callbacks*>(owner);
    for (const py::object& tensor : self.scratch)
      if (TensorFacts(tensor).address == sums) self.all_reduce(tensor);
  }
};

template <class Struct, void (*kernel)(const Context&, const Struct&)>
void run(const Context& context, PythonArguments& arguments) {
  const Struct args{&arguments};
  arguments.require_all_read();
  py::gil_scoped_release native;
  kernel(context, args);
}

struct Kernel {
  using Run = void (*)(const Context&, PythonArguments&);
  const char* name;
  Run in_float, in_double;
};

std::vector<Kernel> kernels;

void define(py::module_& module, Kernel kernel) {
  module.def(kernel.name,
             [kernel](py::handle like, const py::dict& given, bool deterministic, int threads,
                      uint64_t stream, py::handle allocate, py::handle all_reduce) {
               PythonArguments arguments(kernel.name, like, given);
               Callbacks callbacks{like, allocate, all_reduce, {}};
               const Context context{threads,
                                     arguments.device_index(),
                                     reinterpret_cast<void*>(stream),
                                     deterministic,
                                     Callbacks::take_scratch,
                                     all_reduce.is_none() ? nullptr : Callbacks::sum_over_ranks,
                                     &callbacks};
               (arguments.is_double() ? kernel.in_double : kernel.in_float)(context, arguments);
             });
}

}  // namespace
}  // namespace rx

#undef RX_KERNEL
#define RX_KERNEL(name, Struct)                             \
  RX_DECLARE(name, Struct);                                 \
  static const Kernel name##_kernel = kernels.emplace_back( \
      Kernel{#name, run<Struct<float>, name<float>>, run<Struct<double>, name<double>>})
#include "kernels.h"

namespace rx {

template <class T>
int64_t index_bytes_of(PythonArguments& arguments) {
  const int64_t batch = read_batch(&arguments);
  return index_bytes(batch, read_cloud<T>(&arguments, batch));
}

}  // namespace rx

PYBIND11_MODULE(kernels, module) {
  using namespace rx;
  Torch::get();
  for (const Kernel& kernel : kernels) define(module, kernel);
  module.def("index_bytes", [](py::handle like, const py::dict& given) {
    PythonArguments arguments("index_bytes", like, given);
    return (arguments.is_double() ? index_bytes_of<double> : index_bytes_of<float>)(arguments);
  });
  module.def("describe_build", describe_build);
  module.def("prefer_huge_pages", prefer_huge_pages);
  module.attr("large_bytes") = kLargeBytes;
  module.attr("max_size") = kMaxSize;
  module.attr("lift_sizes") = py::make_tuple(kHidden, kLifted, kMaxLiftWidth, kMaxLiftSlots);
}
