#pragma once

#include "compiler/onnx_model.h"

namespace tensorweld {

/// Hands a model that our front end refuses, for `cause`, to a delegate as it is. Gives nothing where the options allow
/// no delegate, or under "auto" none can run it. Such an engine has no graph, and so cannot be saved.
std::optional<Engine> compile_opaque(const OnnxModel& source, const from_onnx::Options& shapes,
                                     const BuildOptions& options, const std::string& cause);

}  // namespace tensorweld
