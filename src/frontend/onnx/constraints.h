#pragma once

#include "frontend/onnx/input_shapes.h"
#include "ops/builder.h"

namespace tensorweld::from_onnx {

/// ONNX checks shapes as it runs, while the IR needs sizes that agree to be the same expression. This makes them so,
/// and sees that each call checks what was assumed.
class Constraints {
 public:
  Constraints(Builder& builder, const InputShapes& inputs, std::vector<Requirement>& requirements)
      : b_(builder), inputs_(inputs), requirements_(requirements) {}

  /// Makes a call fail where `holds` is 0, if possible by narrowing the range of a named size.
  void require(const Size& holds, const std::string& text);
  /// At least 0.
  void require_natural(const Size& size);
  /// At least 1, if every call can check that before it starts.
  void require_positive(const Size& size);
  void require_equal(const Size& first, const Size& second);
  /// Whether `holds` is true at the typical sizes. Calls at which it is otherwise are refused.
  bool assume(const Size& holds, const std::string& text);
  bool follows_from_inputs(const Size& size) const { return inputs_.determine(size); }
  /// Lets the size of an axis of an input be 0, as a cache's is at first, unless the user has given its range.
  void allow_empty(Value x, int axis) const;

  /// `x`, with an axis written as `size`, which it must equal.
  Value conform(Value x, int axis, const Size& size);
  Value reshape(Value x, const Shape& shape);
  /// The operands, with all but their last `skipped` axes ready to broadcast together.
  std::vector<Value> align(std::vector<Value> operands, int skipped = 0);

  /// In a branch or a loop, what an operator needs may not hold for the model as a whole.
  int conditional_depth = 0;

 private:
  /// Whether every call can check this before it starts.
  bool is_known_early(const Size& size) const { return conditional_depth == 0 && inputs_.determine(size); }
  Value stretch(Value x, int axis, const Size& size);

  Builder& b_;
  const InputShapes& inputs_;
  std::vector<Requirement>& requirements_;
};

}  // namespace tensorweld::from_onnx
