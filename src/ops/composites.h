#pragma once

#include "ops/builder.h"

namespace tensorweld {

bool is_composite(const Node& node);

/// Spells a composite out in primitives, on `inputs` in place of its own.
Value expand_composite(Builder& builder, const Node& node, std::span<const Value> inputs);

}  // namespace tensorweld
