#pragma once

#include "frontend/webnn/model.h"

namespace tensorweld::webnn {

/// The model in Graphviz's dot language.
std::string to_graphviz(const Model& model);

}  // namespace tensorweld::webnn
