#pragma once

#include <string>

#include "runtime/saved_build.h"

namespace tensorweld::cli {

/// The kernels of a call and what flows between them, in Graphviz's language.
std::string to_graphviz(const cuda::Compiled& compiled);

}  // namespace tensorweld::cli
