// The keywords of `compile`, for every front end.
#include "compiler/options.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings.h"
#include "compiler/precision.h"

namespace tensorweld::python {
namespace {

void make_options(BuildOptions* self, std::string_view backend, std::optional<std::string_view> device,
                  std::optional<std::string_view> home, std::optional<int> capability, nb::handle precision, bool tune,
                  std::string_view tiling, bool saveable, std::vector<std::string> keep_float32, bool borrows_weights) {
  const auto parse = [](std::optional<std::string_view> name) {
    return name ? std::optional(Device::parse(*name)) : std::nullopt;
  };
  new (self) BuildOptions{
      .placement = choose_placement(backend, parse(device), parse(home)),
      .capability = capability,
      .tune = tune,
      .tiling = std::string(tiling),
      .precision = precision.is_none() ? std::nullopt : std::optional(precision_named(nb::str(precision).c_str())),
      .keep_float32 = std::move(keep_float32),
      .saveable = saveable,
      .borrows_weights = borrows_weights,
  };
}

/// Each input is the name of a dtype, a shape, and the address of row-major values in host memory, which are copied.
void add_sample(BuildOptions& options, const std::vector<std::tuple<std::string, cpu::Dims, uintptr_t>>& inputs,
                bool calibrates) {
  Sample& sample = calibrates ? options.calibration.emplace_back() : options.example.emplace();
  for (const auto& [name, shape, address] : inputs) {
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype) throw UserError("the dtype {} is not supported", name);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as integers.
    sample.push_back(cpu::Tensor::borrow(*dtype, shape, reinterpret_cast<const void*>(address)).clone());
  }
}

}  // namespace

void bind_options(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def("__init__", &make_options, "backend"_a = "auto", "device"_a = nb::none(), "home"_a = nb::none(),
           nb::kw_only(), "capability"_a = nb::none(), "precision"_a = nb::none(), "tune"_a = false, "tiling"_a = "",
           "saveable"_a = false, "keep_float32"_a = std::vector<std::string>{}, "borrows_weights"_a = false)
      .def("add_sample", &add_sample, "inputs"_a, "calibrates"_a)
      .def_prop_ro("backend", [](const BuildOptions& options) { return options.placement.backend; })
      .def_prop_ro("device", [](const BuildOptions& options) { return options.placement.device.to_string(); });
}

}  // namespace tensorweld::python
