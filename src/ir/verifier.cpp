#include "ir/verifier.h"

#include <algorithm>

#include "base/error.h"
#include "ir/printer.h"

namespace tensorweld {
namespace {

bool is_scalar(Value x, DType dtype) { return x->dtype == dtype && x->rank() == 0; }

/// Whether the two have one dtype and, but for `extra` axes of `port`, one rank.
bool resembles(const Port& port, Value x, int extra = 0) {
  return port.dtype == x->dtype && std::ssize(port.shape) == x->rank() + extra;
}

/// Whether `operands` fit the last inputs of `graph`.
bool feeds(const Graph& graph, std::span<const Value> operands) {
  return operands.size() <= graph.inputs().size() &&
         std::ranges::equal(std::span(graph.inputs()).last(operands.size()), operands, [](const auto& input, Value x) {
           return input.value->dtype == x->dtype && input.value->shape == x->shape;
         });
}

bool is_closed(const Subgraph& graph) {
  if (graph == nullptr) return false;
  verify(*graph);
  return graph->weights().empty() && graph->updates().empty();
}

/// A visitor of a node's operation that says whether the node is well formed.
class NodeCheck {
 public:
  explicit NodeCheck(const Node& node) : node_(node), in_(node.inputs) {}

  bool operator()(const op::Input& /*op*/) const { return in_.empty(); }
  bool operator()(const op::Weight& /*op*/) const { return in_.empty(); }
  bool operator()(const op::Constant& op) const {
    return in_.empty() && node_.elements() * byte_size(node_.dtype) == std::ssize(op.bytes);
  }
  bool operator()(const op::Iota& /*op*/) const { return is_index_source(1); }
  bool operator()(const op::SizeValue& /*op*/) const { return is_index_source(0); }

  bool operator()(const op::Map& op) const {
    const FunctionInfo& about = info(op.function);
    if (std::ssize(in_) != about.operands) return false;
    const DType dtype = in_.back()->dtype;
    for (size_t i = 0; i < in_.size(); ++i) {
      const DType expected = op.function == Function::Where && i == 0 ? DType::Bool : dtype;
      if (in_[i]->dtype != expected || in_[i]->shape != node_.shape) return false;
    }
    return node_.dtype == (about.gives_bool ? DType::Bool : dtype);
  }
  bool operator()(const op::Cast& /*op*/) const { return in_.size() == 1 && in_[0]->shape == node_.shape; }

  bool operator()(const op::Reshape& /*op*/) const {
    if (!takes(1)) return false;
    const Size surplus = node_.elements() - in_[0]->elements();
    return surplus.min() <= 0 && surplus.max() >= 0;
  }
  bool operator()(const op::Transpose& op) const {
    if (!takes(1) || in_[0]->rank() != node_.rank() || std::ssize(op.order) != node_.rank()) return false;
    for (int i = 0; i < node_.rank(); ++i) {
      const int axis = op.order[i];
      if (!has_axis(axis) || std::ranges::count(op.order, axis) != 1 || in_[0]->dim(axis) != node_.dim(i)) return false;
    }
    return true;
  }
  bool operator()(const op::Broadcast& /*op*/) const {
    return takes(1) && in_[0]->rank() <= node_.rank() &&
           std::equal(in_[0]->shape.rbegin(), in_[0]->shape.rend(), node_.shape.rbegin(),
                      [](const Size& from, const Size& to) { return from == 1 || from == to; });
  }
  bool operator()(const op::Slice& op) const { return takes(1) && op.step != 0 && agrees_off(in_[0], op.axis); }

  bool operator()(const op::Concat& op) const {
    Size total;
    for (Value part : in_) {
      if (part->dtype != node_.dtype || !agrees_off(part, op.axis)) return false;
      total += part->dim(op.axis);
    }
    return !in_.empty() && total == node_.dim(op.axis);
  }
  bool operator()(const op::Pad& op) const { return takes(2) && in_[1]->rank() == 0 && agrees_off(in_[0], op.axis); }
  bool operator()(const op::Unfold& op) const {
    return takes(2) && in_[1]->rank() == 0 && slides(op.window) && node_.rank() == 2 * in_[0]->rank() - 2 &&
           node_.dim(-1) == in_[0]->dim(-1);
  }
  bool operator()(const op::Gather& op) const { return in_.size() > 1 && selects(op.axis, 1, &node_); }
  bool operator()(const op::Scatter& op) const {
    return in_.size() > 2 && selects(op.axis, 2, in_[1]) && is_like(in_[0]);
  }

  bool operator()(const op::Reduce& op) const {
    if (!takes(1) || in_[0]->rank() != node_.rank() || !std::ranges::is_sorted(op.axes)) return false;
    Shape shape = in_[0]->shape;
    for (int axis : op.axes) {
      if (!has_axis(axis)) return false;
      shape[axis] = 1;
    }
    return shape == node_.shape;
  }
  bool operator()(const op::MatMul& /*op*/) const {
    if (in_.size() != 2 || node_.rank() < 2 || !agrees_off(in_[0], node_.rank() - 1)) return false;
    Shape expected = in_[1]->rank() == 2 ? Shape(2) : node_.shape;
    expected[expected.size() - 2] = in_[0]->dim(-1);
    expected.back() = node_.dim(-1);
    return in_[1]->shape == expected && multiplies();
  }
  bool operator()(const op::Convolution& op) const {
    return multiplies() && slides(op.window) && node_.rank() == in_[0]->rank() && in_[1]->rank() == in_[0]->rank() &&
           in_[1]->dim(-1) * op.groups == in_[0]->dim(-1) && in_[1]->dim(0) == node_.dim(-1);
  }
  bool operator()(const op::WindowReduce& op) const {
    return takes(1) && slides(op.window) && node_.rank() == in_[0]->rank() && node_.dim(-1) == in_[0]->dim(-1);
  }

  bool operator()(const op::Scan& op) const { return takes(1) && is_like(in_[0]) && has_axis(op.axis); }
  bool operator()(const op::Sort& op) const {
    return in_.size() == 1 && node_.dtype == DType::Int64 && agrees_off(in_[0], op.axis) &&
           (node_.dim(op.axis) - in_[0]->dim(op.axis)).min() <= 0;
  }
  bool operator()(const op::Suppress& /*op*/) const {
    return in_.size() == 3 && node_.dtype == DType::Int64 && node_.rank() == 2 && agrees_off(in_[1], 1) &&
           in_[0]->dtype == DType::Float32 && in_[0]->shape == Shape{node_.dim(0), in_[1]->dim(1), 4} &&
           in_[1]->dtype == DType::Int32 && is_scalar(in_[2], DType::Float32);
  }

  bool operator()(const op::ReadSize& op) const {
    return takes(1) && is_scalar(in_[0], DType::Int64) && op.size.symbols() == Shape{op.size};
  }
  bool operator()(const op::Require& /*op*/) const { return in_.empty(); }
  bool operator()(const op::If& op) const {
    if (!is_closed(op.then) || !is_closed(op.otherwise)) return false;
    const size_t first = op.then->inputs().size();
    const auto gives_results = [&](const Graph& graph) {
      return std::ranges::equal(op.results, graph.results(),
                                [](const Port& port, Value x) { return resembles(port, x); });
    };
    return in_.size() == 1 + first + op.otherwise->inputs().size() && is_scalar(in_[0], DType::Bool) &&
           feeds(*op.then, std::span(in_).subspan(1, first)) &&
           feeds(*op.otherwise, std::span(in_).subspan(1 + first)) && gives_results(*op.then) &&
           gives_results(*op.otherwise);
  }
  bool operator()(const op::While& op) const {
    if (!is_closed(op.body) || op.carried < 0 || op.carried >= std::ssize(in_)) return false;
    const std::vector<Graph::Named>& inputs = op.body->inputs();
    const std::vector<Value> outputs = op.body->results();
    if (inputs.size() != in_.size() || outputs.size() != 1 + op.results.size() || op.carried >= std::ssize(outputs)) {
      return false;
    }
    for (int i = 0; i < std::ssize(op.results); ++i) {
      const Port& result = op.results[i];
      if (!resembles(result, outputs[1 + i], i < op.carried ? 0 : 1)) return false;
      if (i >= op.carried) continue;
      Value input = inputs[1 + i].value;
      if (!resembles(result, in_[1 + i]) || input->dtype != result.dtype || input->shape != result.shape) return false;
    }
    return is_scalar(in_[0], DType::Bool) && is_scalar(outputs[0], DType::Bool) &&
           is_scalar(inputs[0].value, DType::Int64) && feeds(*op.body, std::span(in_).subspan(1 + op.carried));
  }
  bool operator()(const op::Custom& op) const { return !op.results.empty() && op.threads > 0 && op.shared_bytes >= 0; }
  bool operator()(const op::Result& op) const {
    if (in_.size() != 1 || op.index < 0 || op.index >= std::ssize(in_[0]->results())) return false;
    const Port& port = in_[0]->results()[op.index];
    return port.dtype == node_.dtype && port.shape == node_.shape;
  }

  bool operator()(const op::Softmax& op) const { return takes(1) && is_like(in_[0]) && has_axis(op.axis); }
  bool operator()(const op::Normalize& /*op*/) const {
    const auto is_per_channel = [&](Value x) {
      return x->dtype == compute_type(node_.dtype) && x->shape == Shape{node_.dim(-1)};
    };
    return in_.size() == 3 && node_.rank() > 0 && is_like(in_[0]) && is_per_channel(in_[1]) && is_per_channel(in_[2]);
  }
  bool operator()(const op::Moments& /*op*/) const {
    return in_.size() == 1 && node_.dtype == compute_type(in_[0]->dtype) && agrees_off(in_[0], node_.rank() - 1) &&
           node_.dim(-1) == 2;
  }
  bool operator()(const op::Attention& /*op*/) const {
    if (in_.size() < 3 || in_.size() > 4 || node_.rank() != 4 || !agrees_off(in_[0], 3) || in_[1]->rank() != 4) {
      return false;
    }
    const Size& groups = in_[1]->dim(1);
    const Size& keys = in_[1]->dim(2);
    return in_[1]->shape == Shape{node_.dim(0), groups, keys, in_[0]->dim(3)} &&
           in_[2]->shape == Shape{node_.dim(0), groups, keys, node_.dim(3)} &&
           (in_.size() == 3 || in_[3]->shape == Shape{node_.dim(0), node_.dim(1), node_.dim(2), keys});
  }

 private:
  /// Whether there are `count` operands, all of the result's dtype.
  bool takes(size_t count) const {
    return in_.size() == count && std::ranges::all_of(in_, [&](Value x) { return x->dtype == node_.dtype; });
  }
  /// Whether the dtypes are those of a product of two operands.
  bool multiplies() const {
    if (in_.size() != 2 || in_[0]->dtype != in_[1]->dtype || node_.dtype == DType::Float8) return false;
    return node_.dtype == in_[0]->dtype || node_.dtype == sum_type(in_[0]->dtype);
  }
  bool is_like(Value x) const { return x->dtype == node_.dtype && x->shape == node_.shape; }
  bool has_axis(int axis) const { return axis >= 0 && axis < node_.rank(); }
  bool is_index_source(int rank) const { return in_.empty() && node_.dtype == DType::Int64 && node_.rank() == rank; }
  /// Whether x has the result's shape on every other axis.
  bool agrees_off(Value x, int axis) const {
    if (x->rank() != node_.rank() || !has_axis(axis)) return false;
    Shape shape = x->shape;
    shape[axis] = node_.dim(axis);
    return shape == node_.shape;
  }
  bool slides(const Window& window) const {
    return in_[0]->shape.size() == window.size.size() + 2 && node_.rank() > 0 && node_.dim(0) == in_[0]->dim(0);
  }
  /// Whether the operands from `first` on are indices that select a tensor like `selected` from the first operand.
  bool selects(int axis, int first, Value selected) const {
    const Shape& from = in_[0]->shape;
    const auto end = axis + std::ssize(in_) - first;
    if (axis < 0 || end > std::ssize(from)) return false;
    Shape shape = in_[first]->shape;
    const auto is_index = [&](Value index) { return is_integer(index->dtype) && index->shape == shape; };
    if (!std::all_of(in_.begin() + first, in_.end(), is_index)) return false;
    shape.insert(shape.begin(), from.begin(), from.begin() + axis);
    shape.insert(shape.end(), from.begin() + end, from.end());
    return selected->shape == shape && selected->dtype == in_[0]->dtype;
  }

  const Node& node_;
  const std::vector<Value>& in_;
};

}  // namespace

void verify(const Graph& graph) {
  for (Value node : graph.nodes()) {
    if (!std::ranges::all_of(node->inputs, [&](Value input) { return graph.owns(input); })) {
      throw InternalError("{} %{} in '{}' has an operand from outside its graph", name_of(*node), node->id,
                          node->layer);
    }
    if (std::visit(NodeCheck(*node), node->op)) continue;
    std::string operands;
    for (Value input : node->inputs) operands += "\n  " + to_string(*input);
    throw InternalError("malformed node {}{}", to_string(*node), operands);
  }
  for (Value result : graph.results()) {
    if (!graph.owns(result)) throw InternalError("a result comes from outside its graph");
  }
  for (const auto& [input, value] : graph.updates()) {
    if (!graph.owns(input) || !input->is<op::Input>() || input->dtype != value->dtype || input->shape != value->shape) {
      throw InternalError("the update by {} does not fit an input", to_string(*value));
    }
  }
}

}  // namespace tensorweld
