#pragma once

#include <memory>

#include "tensorweld/delegate.h"

namespace tensorweld::onnxruntime {

/// ONNX Runtime, opened when first needed.
std::shared_ptr<Delegate> make_delegate();

}  // namespace tensorweld::onnxruntime
