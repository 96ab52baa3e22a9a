// The operations that move values without computing on them. ir/op.h defines each; `shape` is the result's.
#pragma once

#include <string_view>

#include "backend/cpu/tensor.h"
#include "ir/op.h"

namespace tensorweld::cpu {

Tensor concat(std::span<const Tensor> parts, int axis, const Dims& shape);
Tensor pad(const Tensor& x, const Tensor& fill, int axis, int64_t before, int64_t spacing, const Dims& shape);
/// A view of `x`, or of a padded copy. `positions` is the number of windows along each spatial axis.
Tensor unfold(const Tensor& x, const Tensor& fill, const Window& window, const Dims& pad_before, const Dims& positions);

/// `layer` is named in the error for an index out of range.
Tensor gather(const op::Gather& op, const Tensor& x, std::span<const Tensor> indices, const Dims& shape,
              std::string_view layer);
/// Of updates that replace one element, the last stays.
Tensor scatter(const op::Scatter& op, const Tensor& x, const Tensor& updates, std::span<const Tensor> indices,
               std::string_view layer);

}  // namespace tensorweld::cpu
