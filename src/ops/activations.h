// Activation functions that have no primitive of their own. Each computes in its operand's compute type.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// Either bound may be null. NaN stays NaN, and `high` wins where the bounds cross.
Value clamp(Builder& b, Value x, Value low, Value high);
Value relu(Builder& b, Value x);
/// `slope` has x's dtype or its compute type.
Value leaky_relu(Builder& b, Value x, Value slope);
/// `scale * x` above 0, else `scale * alpha * (exp(input_scale * x) - 1)`.
Value elu(Builder& b, Value x, double alpha, double scale, double input_scale);
Value hard_sigmoid(Builder& b, Value x);
Value hard_swish(Builder& b, Value x);
/// Linear where `beta * x` is above `threshold`.
Value softplus(Builder& b, Value x, double beta, double threshold);
Value mish(Builder& b, Value x);
Value log_softmax(Builder& b, Value x, int axis);

}  // namespace tensorweld::ops
