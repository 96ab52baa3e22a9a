// The reference meaning of the IR's primitives. Every result is rounded to its node's dtype.
#pragma once

#include "backend/cpu/tensor.h"
#include "ir/graph.h"

namespace tensorweld::cpu {

/// The value of a primitive other than an Input or a Weight. It may be a view of an operand.
Tensor evaluate_node(const Node& node, std::span<const Tensor> operands, const Bindings& bindings = {});

}  // namespace tensorweld::cpu
