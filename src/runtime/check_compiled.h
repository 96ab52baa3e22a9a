#pragma once

#include "runtime/saved_build.h"

namespace tensorweld::cuda {

/// Throws UserError unless what a file has for a model of this signature names only things that exist. What the
/// kernels themselves do is beyond checking.
void check_compiled(const Compiled& compiled, const Signature& signature);

}  // namespace tensorweld::cuda
