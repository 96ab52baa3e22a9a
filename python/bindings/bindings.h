// The parts of the extension module tensorweld._core.
#pragma once

#include <nanobind/nanobind.h>

namespace tensorweld::python {

namespace nb = nanobind;

/// The keywords of `compile`.
void bind_options(nb::module_& module);
/// The TensorRT delegate, and the folders of pip's libraries.
void bind_delegates(nb::module_& module);
/// Handing an ATen program over, and compiling it.
void bind_compiler(nb::module_& module);
/// A built engine, and calling it with NumPy arrays and DLPack tensors.
void bind_engine(nb::module_& module);
/// Calling an engine with torch tensors.
void bind_caller(nb::module_& module);
/// The submodule `onnx`.
void bind_onnx(nb::module_& module);
/// Engine files and the command line.
void bind_files(nb::module_& module);
/// What a server needs to know of an engine file.
void bind_serving(nb::module_& module);
/// The submodule `webnn`. `error` is the base of its errors.
void bind_webnn(nb::module_& module, nb::handle error);

}  // namespace tensorweld::python
