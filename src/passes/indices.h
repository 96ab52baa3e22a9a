// What is known at compile time about tensors of indices.
#pragma once

#include "ops/builder.h"

namespace tensorweld {

/// The result of comparing `a` with `b`, where their ranges make it the same for all elements.
std::optional<bool> decide_comparison(Function function, Value a, Value b);

/// A Gather as views of its operand, if each index is one number or counts along an axis of its own. Otherwise null.
Value gather_as_views(Builder& b, const Node& gather, std::span<const Value> inputs);

}  // namespace tensorweld
