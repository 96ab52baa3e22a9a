#include "passes/row_independence.h"

#include <algorithm>

#include "base/format.h"
#include "ir/printer.h"
#include "passes/passes.h"

namespace tensorweld {
namespace {

/// Where a tensor has the batch: position `i` along `axis` belongs to row `i / inner % batch`.
struct Rows {
  enum class Kind : uint8_t {
    Data,       ///< It follows from its row of the inputs.
    Uniform,    ///< It is the same all along `axis`, so any `inner` fits.
    RowNumber,  ///< It is the number of its row, which may serve only to pick that row.
  };

  int axis;
  Size inner;
  Kind kind = Kind::Data;

  Rows at(int other_axis) const { return {other_axis, inner, kind}; }
};

/// Nothing stands for rows that are mixed.
using Traced = std::optional<Rows>;

/// What an operation gives that takes corresponding elements of both.
Traced join(const Traced& a, const Traced& b) {
  if (!a || !b || a->axis != b->axis || a->kind == Rows::Kind::RowNumber || b->kind == Rows::Kind::RowNumber) return {};
  if (a->kind == Rows::Kind::Uniform) return b;
  return b->kind == Rows::Kind::Uniform || a->inner == b->inner ? a : Traced();
}

Size elements_after(Value value, int axis) { return element_count(std::span(value->shape).subspan(axis + 1)); }

/// Follows the batch through a graph. A value in which it finds no rows has nothing to do with the batch.
class RowTracer {
 public:
  RowTracer(const Graph& graph, const Size& batch)
      : batch_(batch), name_(batch.to_string()), rows_(graph.nodes().size()) {}

  /// A value's rows, unless it numbers them.
  Traced data_of(Value value) const { return join(rows_of(value), rows_of(value)); }

  /// False if the node may mix rows. Its operands must have been added.
  bool add(Value node) {
    if (node->is<op::Custom>() || attributes_count_rows(*node)) return false;
    const auto axes = std::ranges::count_if(node->shape, [&](const Size& size) { return counts_rows(size); });
    if (axes == 0) return !any_has_rows(node->inputs);
    const int axis = static_cast<int>(
        std::ranges::find_if(node->shape, [&](const Size& size) { return counts_rows(size); }) - node->shape.begin());
    const std::optional<Size> per_row = exact_div(node->dim(axis), batch_);
    if (axes > 1 || !per_row || counts_rows(*per_row)) return false;
    const Traced rows = any_has_rows(node->inputs) ? carried_rows(node, axis) : new_rows(node, axis, *per_row);
    rows_[node->id] = rows;
    return rows && rows->axis == axis && exact_div(*per_row, rows->inner);
  }

 private:
  const Traced& rows_of(Value value) const { return rows_[value->id]; }
  bool counts_rows(const Size& size) const { return size.depends_on(name_); }

  bool attributes_count_rows(const Node& node) const {
    const auto in_attributes = [&](const auto& op) {
      if constexpr (requires { op.window; }) {
        return std::ranges::any_of(op.window.pad_before, [&](const Size& pad) { return counts_rows(pad); });
      } else {
        return false;
      }
    };
    if (const auto* value = node.as<op::SizeValue>()) return counts_rows(value->size);
    if (const auto* slice = node.as<op::Slice>()) return counts_rows(slice->start);
    if (const auto* pad = node.as<op::Pad>()) return counts_rows(pad->before);
    return std::visit(in_attributes, node.op);
  }

  bool any_has_rows(std::span<const Value> values) const {
    return std::ranges::any_of(values, [&](Value value) { return rows_of(value).has_value(); });
  }

  Traced joined(std::span<const Value> values) const {
    Traced rows = rows_of(values[0]);
    for (Value value : values) rows = join(rows, rows_of(value));
    return rows;
  }

  static Traced new_rows(Value node, int axis, const Size& per_row) {
    if (node->is<op::Input>()) return Rows{axis, per_row};
    if (node->is<op::Broadcast>()) return Rows{axis, per_row, Rows::Kind::Uniform};
    if (node->is<op::Iota>() && per_row == 1) return Rows{axis, 1, Rows::Kind::RowNumber};
    return {};
  }

  /// `axis` is the one whose size counts rows.
  Traced carried_rows(Value node, int axis) const {
    if (node->is_view()) return viewed(node, axis);
    if (node->is_elementwise()) return joined(node->inputs);
    Traced rows = computed(node);
    if (rows) rows->kind = Rows::Kind::Data;
    return rows;
  }

  Traced viewed(Value node, int axis) const {
    Value x = node->inputs[0];
    const Traced& rows = rows_of(x);
    if (!rows) return {};
    if (const auto* slice = node->as<op::Slice>()) return slice->axis == rows->axis ? Traced() : rows;
    if (!node->is<op::Reshape>()) return rows->at(axis);
    // The distance from one row to the next is what a reshape keeps.
    const auto inner = exact_div(rows->inner * elements_after(x, rows->axis), elements_after(node, axis));
    if (!inner) return {};
    return Rows{axis, *inner, rows->kind == Rows::Kind::Uniform ? Rows::Kind::Data : rows->kind};
  }

  Traced computed(Value node) const {
    const std::span<const Value> inputs = node->inputs;
    if (const auto* gather = node->as<op::Gather>()) return gathered(inputs[0], gather->axis, inputs.subspan(1));
    if (node->is<op::MatMul>()) return multiplied(inputs[0], inputs[1]);

    const Traced rows = data_of(inputs[0]);
    if (!rows) return {};
    const auto unless = [&](bool mixes) { return mixes ? Traced() : rows; };
    if (const auto* scatter = node->as<op::Scatter>()) {
      return unless(!join(gathered(inputs[0], scatter->axis, inputs.subspan(2)), rows_of(inputs[1])));
    }
    if (const auto* concat = node->as<op::Concat>()) return concat->axis == rows->axis ? Traced() : joined(inputs);
    if (node->is<op::Attention>()) {
      const bool has_own_keys = rows->axis < 2 && inputs[0]->dim(rows->axis) == inputs[1]->dim(rows->axis);
      return has_own_keys ? joined(inputs) : Traced();
    }

    if (any_has_rows(inputs.subspan(1))) return {};
    if (node->is<op::Convolution, op::WindowReduce, op::Unfold>()) return unless(rows->axis != 0);
    if (node->is<op::Normalize, op::Moments>()) return unless(rows->axis == node->rank() - 1);
    if (const auto* reduce = node->as<op::Reduce>()) return unless(std::ranges::count(reduce->axes, rows->axis) != 0);
    if (const auto* softmax = node->as<op::Softmax>()) return unless(softmax->axis == rows->axis);
    if (const auto* scan = node->as<op::Scan>()) return unless(scan->axis == rows->axis);
    if (const auto* sort = node->as<op::Sort>()) return unless(sort->axis == rows->axis);
    if (const auto* pad = node->as<op::Pad>()) return unless(pad->axis == rows->axis);
    return {};
  }

  Traced multiplied(Value a, Value b) const {
    const Traced left = data_of(a);
    const Traced right = data_of(b);
    if (!rows_of(b)) return left && left->axis != a->rank() - 1 ? left : Traced();
    if (!rows_of(a)) return right && right->axis == b->rank() - 1 ? Traced(right->at(a->rank() - 1)) : Traced();
    return left && left->axis < b->rank() - 2 ? join(left, right) : Traced();
  }

  /// The rows of what `indices` select along the axes of `x` from `first` on.
  Traced gathered(Value x, int first, std::span<const Value> indices) const {
    const auto moved = [&](const Traced& rows) { return rows ? Traced(rows->at(first + rows->axis)) : Traced(); };
    const Traced& source = rows_of(x);
    if (!source) return moved(joined(indices));
    if (source->kind == Rows::Kind::RowNumber) return {};

    const int count = static_cast<int>(indices.size());
    const int selected = source->axis - first;
    if (selected < 0 || selected >= count) {
      if (any_has_rows(indices)) return {};
      return Rows{selected < 0 ? source->axis : source->axis - count + indices[0]->rank(), source->inner};
    }
    const Traced& picked = rows_of(indices[selected]);
    if (!picked || picked->kind != Rows::Kind::RowNumber || x->dim(source->axis) != batch_) return {};
    Traced rows = Rows{picked->axis, picked->inner};
    for (int i = 0; i < count; ++i) {
      if (i != selected) rows = join(rows, rows_of(indices[i]));
    }
    return moved(rows);
  }

  Size batch_;
  std::string name_;
  std::vector<Traced> rows_;
};

bool is_named_size(const Size& size) {
  const std::vector<Size> symbols = size.symbols();
  return symbols.size() == 1 && symbols[0] == size;
}

}  // namespace

std::optional<std::string> why_rows_are_not_independent(Graph graph) {
  if (!graph.updates().empty()) return "it writes to an input or to its state";
  if (std::ranges::any_of(graph.nodes(), &Node::is_control)) return "it has branches, loops or checks made in a call";
  if (graph.inputs().empty()) return "it has no input";
  const Graph::Named& first = graph.inputs()[0];
  if (first.value->rank() == 0 || !is_named_size(first.value->dim(0))) {
    return formatted("the first axis of '{}' is not free to vary", first.name);
  }
  const Size batch = first.value->dim(0);
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const auto& [name, value] : *ports) {
      if (value->rank() == 0 || value->dim(0) != batch) {
        return formatted("the first axis of '{}' is not that of '{}'", name, first.name);
      }
    }
  }

  // This removes arithmetic on row numbers, such as the wrapping of negative indices, and nodes that nothing uses.
  optimize(graph);
  RowTracer tracer(graph, batch);
  for (Value node : graph.nodes()) {
    if (!tracer.add(node)) {
      return formatted("{}{} may depend on other rows, or on how many there are", name_of(*node),
                       node->layer.empty() ? "" : " in " + node->layer);
    }
  }
  for (const auto& [name, value] : graph.outputs()) {
    if (!tracer.data_of(value)) return formatted("'{}' numbers the rows", name);
  }
  return std::nullopt;
}

}  // namespace tensorweld
