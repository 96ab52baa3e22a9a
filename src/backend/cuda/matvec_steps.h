// What the two matvec kernels share.
#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

/// Adds the sizes and the accessor Output. A block takes `rows` rows, and `depth` is that of the padded input.
void describe_matvec(Problem& problem, KernelWriter& kernel, const Group& group, int64_t rows, int64_t depth);

void add_quantized_matvec(PlanBuilder& plan, const Group& group);

}  // namespace tensorweld::cuda
