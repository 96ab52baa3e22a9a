// Grouped-query attention often arrives with each head of keys and values repeated for the queries that share it.
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

/// [batch, groups, 1, length, size] without its third axis, if `x` repeats that axis and merges it with the second.
Value without_repeats(Rewriter& r, Value x) {
  if (!x->is<op::Reshape>() || !x->inputs[0]->is<op::Broadcast>() || x->inputs[0]->rank() != 5) return nullptr;
  Value repeated = x->inputs[0];
  const Shape& wide = repeated->shape;
  if (x->shape != Shape{wide[0], wide[1] * wide[2], wide[3], wide[4]} ||
      views::aligned_shape(repeated->inputs[0], 5) != Shape{wide[0], wide[1], 1, wide[3], wide[4]}) {
    return nullptr;
  }
  return views::reshape(r, r[repeated->inputs[0]], {wide[0], wide[1], wide[3], wide[4]});
}

/// The same for a single group, whose repetition has become a plain Broadcast.
Value single_head(Rewriter& r, Value x) {
  const Shape shape = {x->dim(0), 1, x->dim(2), x->dim(3)};
  if (!x->is<op::Broadcast>() || views::aligned_shape(x->inputs[0], 4) != shape) return nullptr;
  return views::reshape(r, r[x->inputs[0]], shape);
}

}  // namespace

Graph group_heads(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (!old->is<op::Attention>()) return nullptr;
    std::vector<Value> inputs = r.inputs_of(old);
    for (const int i : {1, 2}) {
      inputs[i] = without_repeats(r, old->inputs[i]);
      if (inputs[i] == nullptr) inputs[i] = single_head(r, old->inputs[i]);
      if (inputs[i] == nullptr) return nullptr;
    }
    return inputs[1]->dim(1) == inputs[2]->dim(1) ? r.emit(old->op, inputs, old->dtype, old->shape) : nullptr;
  });
}

}  // namespace tensorweld
