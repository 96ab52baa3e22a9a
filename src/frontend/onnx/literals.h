#pragma once

#include "formats/onnx.h"
#include "ops/builder.h"

namespace tensorweld::from_onnx {

/// Exporters store what a model computes from its sizes: positions, masks and zero points. This gives such a tensor
/// as that computation again, which passes understand and kernels need not read, and null for any other.
Value as_formula(Builder& b, const onnx::Tensor& tensor);

}  // namespace tensorweld::from_onnx
