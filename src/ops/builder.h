#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace tensorweld {

/// A number as a model writes it, before it has a dtype.
using Scalar = std::variant<bool, int64_t, double>;

/// Adds the IR's operations to a graph. Each method validates its operands, throwing UserError, and infers the result.
///
/// Axes may be negative. Operands broadcast as in NumPy, but dtypes must agree: promotion is a front end's business.
/// A view or a cast that would change nothing returns its operand. Operators built from these are free functions in
/// this folder.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}

  Graph& graph() const { return *graph_; }
  /// Names the layer of the nodes that follow.
  void set_layer(std::string layer) { layer_ = std::move(layer); }
  /// Adds a node unchecked.
  Value emit(Op op, std::vector<Value> inputs, DType dtype, Shape shape) {
    return graph_->add(std::move(op), std::move(inputs), dtype, std::move(shape), layer_);
  }

  Value constant(DType dtype, Shape shape, std::vector<std::byte> bytes);
  Value scalar(Scalar value, DType dtype);
  Value full(const Shape& shape, Scalar value, DType dtype);
  Value iota(const Size& count);
  Value size_value(const Size& size);
  /// The rank-0 value that leaves `reduction` unchanged.
  Value identity(Reduction reduction, DType dtype);

  Value map(Function function, std::vector<Value> operands);
  Value cast(Value x, DType dtype);
  Value add(Value a, Value b) { return map(Function::Add, {a, b}); }
  Value sub(Value a, Value b) { return map(Function::Sub, {a, b}); }
  Value mul(Value a, Value b) { return map(Function::Mul, {a, b}); }
  Value div(Value a, Value b) { return map(Function::Div, {a, b}); }
  Value where(Value condition, Value a, Value b) { return map(Function::Where, {condition, a, b}); }

  Value reshape(Value x, Shape shape);
  Value transpose(Value x, std::vector<int> order);
  Value swap_axes(Value x, int first, int second);
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, int axis, const Size& start, const Size& count, int64_t step = 1);

  Value concat(std::vector<Value> parts, int axis);
  Value pad(Value x, Value fill, int axis, const Size& before, const Size& after, int64_t spacing = 1);
  Value unfold(Value x, Value fill, const Window& window);
  Value gather(Value x, int axis, std::vector<Value> indices, OutOfRange out_of_range);
  Value scatter(Value x, int axis, std::vector<Value> indices, Value updates, OutOfRange out_of_range,
                std::optional<Reduction> combine = std::nullopt);

  Value reduce(Reduction reduction, Value x, std::vector<int> axes);
  /// `widened` gives the result the operands' compute type. A `b` of rank 2 is not broadcast.
  Value matmul(Value a, Value b, bool widened = false);
  Value convolution(Value x, Value filter, const Window& window, int64_t groups);
  Value window_reduce(Reduction reduction, Value x, const Window& window);

  Value softmax(Value x, int axis);
  /// The scale and the bias may be null, or of any float dtype.
  Value normalize(Value x, Value scale, Value bias, double epsilon, bool centred);
  Value moments(Value x, double epsilon, bool centred);
  /// The mask may be null.
  Value attention(Value q, Value k, Value v, Value mask, double scale, bool causal);

 private:
  Graph* graph_;
  std::string layer_;
};

/// The one value that fills `x`, if it is a constant of one element or a view of one.
std::optional<double> uniform_value(Value x);

}  // namespace tensorweld
