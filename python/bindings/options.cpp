// The keywords of `compile`, for every front end.
#include "compiler/options.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace tensorweld::python {
namespace {

void make_options(BuildOptions* self, std::string_view backend, std::optional<std::string_view> device,
                  std::optional<std::string_view> home, std::optional<int> capability) {
  const auto parse = [](std::optional<std::string_view> name) {
    return name ? std::optional(Device::parse(*name)) : std::nullopt;
  };
  new (self) BuildOptions{
      .placement = choose_placement(backend, parse(device), parse(home)),
      .capability = capability,
  };
}

}  // namespace

void bind_options(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def("__init__", &make_options, "backend"_a = "auto", "device"_a = nb::none(), "home"_a = nb::none(),
           nb::kw_only(), "capability"_a = nb::none())
      .def_prop_ro("backend", [](const BuildOptions& options) { return options.placement.backend; })
      .def_prop_ro("device", [](const BuildOptions& options) { return options.placement.device.to_string(); });
}

}  // namespace tensorweld::python
