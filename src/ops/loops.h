// Loops of a known length, which are unrolled where they are short.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

constexpr int64_t kLongestUnrolledLoop = 128;

/// As Builder::loop, for a body that always goes on.
std::vector<Value> repeat(Builder& b, const Size& steps, std::vector<Value> carried, const Builder::Body& body);
/// The slice of `x` at `index`, an int64 of rank 0 that is inside `axis`, without that axis.
Value element_at(Builder& b, Value x, int axis, Value index);
/// For each column of `rows`, its values along a new first axis.
std::vector<Value> stack_each(Builder& b, const std::vector<std::vector<Value>>& rows);

}  // namespace tensorweld::ops
