// Products and normalisations as frameworks define them. A scale, bias or mask may be null.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// As in NumPy: an operand may be a vector.
Value matmul(Builder& b, Value left, Value right);
/// `x [..., K]` by `weight [N, K]`, plus `bias`.
Value linear(Builder& b, Value x, Value weight, Value bias);

/// Normalises by given statistics. The other operands are vectors along `axis`. A null mean is 0.
Value batch_norm(Builder& b, Value x, int axis, Value mean, Value variance, Value scale, Value bias, double epsilon);
/// Layer normalisation if `centred`, else RMS normalisation, over the last `axes` axes.
Value layer_norm(Builder& b, Value x, int axes, Value scale, Value bias, double epsilon, bool centred);
/// Normalises each group of channels of each sample of `x [N, C, ...]`.
Value group_norm(Builder& b, Value x, const Size& groups, Value scale, Value bias, double epsilon);

/// Builder::attention for operands `[..., heads, length, features]` of any rank, whose leading axes broadcast.
Value attention(Builder& b, Value q, Value k, Value v, Value mask, double scale, bool causal);

/// Turns pairs of the first `2 * R` features of `x` by angles `[..., R]`. A pair is two neighbours if `interleaved`,
/// and else lies R apart.
Value rotary_embedding(Builder& b, Value x, Value cosines, Value sines, bool interleaved);

}  // namespace tensorweld::ops
