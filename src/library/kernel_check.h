#pragma once

#include "library/verification.h"
#include "runtime/saved_build.h"

namespace tensorweld {

/// Runs `compiled` with every temporary kept, and holds each kernel to the CPU on the operands that the GPU gave it.
/// Errors of rounding therefore do not add up, and no kernel changes. Fills in the count and the culprit.
void check_kernels(const EngineFile& file, cuda::Compiled compiled, int device, const std::vector<HostTensor>& inputs,
                   const VerifyOptions& options, Verification& verification);

}  // namespace tensorweld
