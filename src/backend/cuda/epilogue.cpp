#include "backend/cuda/epilogue.h"

#include <algorithm>

#include "base/format.h"

namespace tensorweld::cuda {

int least_epilogue_width(const Group& group) {
  return std::ranges::any_of(group.epilogue, [](Value node) { return node->is<op::Slice>(); }) ? 2 : 1;
}

int epilogue_width(const Group& group, int widest) {
  int width = vector_width(group.anchor->dim(-1), widest);
  for (Value node : group.epilogue) {
    if (node->is<op::Transpose>()) width = vector_width(node->dim(-1), width);
  }
  return width;
}

Epilogue::Epilogue(KernelWriter& kernel, const Group& group, int width) : code_(kernel, width) {
  const MatmulShape shape(*group.anchor);
  const DType sum = compute_type(group.anchor->dtype);
  parameters_ = formatted("const {}& product, bool valid, const Vec<float, 2>& moments", vector_type(sum, width));
  const Size batch = code_.coordinate(shape.batch);
  const Size row = code_.coordinate(shape.rows);
  const Size column = code_.coordinate(shape.columns, width);
  code_.bind_moments(group.row_moments);

  // Each node is bound to its vector in turn, so no index arithmetic has to find its way back to the product.
  Variable last{code_.define(vector_type(sum, width), "$ = product;", Emitter::Call::Finish), sum, width};
  code_.bind(group.anchor, last);
  code_.compute_here(group.root);
  // A shape that the nodes so far are reshapes of, and the vector's first element in it.
  Shape frame = {shape.batch, shape.rows, shape.columns};
  Coordinates first = {batch, row, column};
  Size offset = offset_of(first, dense_strides(frame));
  for (Value node : group.epilogue) {
    if (const auto* transpose = node->as<op::Transpose>()) {
      const Coordinates source = reshaped(first, frame, node->inputs[0]->shape);
      first.clear();
      for (const int axis : transpose->order) first.push_back(source[axis]);
      frame = node->shape;
    }
    const int thinning = node->elements() == group.anchor->elements() ? 1 : 2;
    code_.set_width(width / thinning);
    Shape own = frame;
    Coordinates at = first;
    own.back() = floor_div(own.back(), thinning);
    at.back() = floor_div(at.back(), thinning) + code_.lane();
    if (const auto* slice = node->as<op::Slice>()) {
      const Variable whole = code_.value(node->inputs[0], {});
      const std::string code =
          formatted("TW_EACH(j, {}) $.set(j, {}[2 * j + {}]);", code_.width(), whole.name, slice->start);
      last = {code_.define(vector_type(whole.dtype, code_.width()), code), whole.dtype, code_.width()};
    } else {
      last = code_.value(node, reshaped(at, own, node->shape));
    }
    code_.bind(node, last);
    offset = offset_of(at, dense_strides(own));
  }
  kernel.reach(group.anchor->elements());
  result_ = code_.store(group.root, offset, last, kernel.plan().storage(group.root).buffer).name;
}

void add_sizes(Problem& problem, KernelWriter& kernel, const Group& group) {
  const MatmulShape shape(*group.anchor);
  const op::Moments moments = group.row_moments != nullptr ? *group.row_moments->as<op::Moments>() : op::Moments{};
  problem.add(formatted("static constexpr float kEpsilon = {};", float_literal(moments.epsilon)));
  problem.constant("kCentred", moments.centred);
  kernel.add_size(problem, "rows", shape.rows);
  kernel.add_size(problem, "columns", shape.columns);
}

}  // namespace tensorweld::cuda
