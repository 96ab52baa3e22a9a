#pragma once

#include <functional>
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

  /// The outermost graph, which has the inputs, the weights and the outputs.
  Graph& graph() const { return *graph_; }
  /// Names the layer of the nodes that follow.
  void set_layer(std::string layer) { layer_ = std::move(layer); }
  /// Adds a node unchecked.
  Value emit(Op op, std::vector<Value> inputs, DType dtype, Shape shape);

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
  /// `widened` gives the result the operands' sum type, which Float8 needs. A `b` of rank 2 is not broadcast.
  Value matmul(Value a, Value b, bool widened = false, bool tf32 = false);
  Value convolution(Value x, Value filter, const Window& window, int64_t groups, bool widened = false);
  /// A matmul that takes over from a MatMul or a Convolution, and keeps its dtype and its leave to use TF32.
  Value matmul_like(Value product, Value a, Value b);
  Value window_reduce(Reduction reduction, Value x, const Window& window);

  Value scan(Reduction reduction, Value x, int axis);
  /// The positions of the first `count` elements in sorted order.
  Value sort(Value x, int axis, bool descending, const Size& count);
  Value suppress(Value boxes, Value labels, Value threshold, const Size& most);

  Value softmax(Value x, int axis);
  /// The scale and the bias may be null, or of any float dtype.
  Value normalize(Value x, Value scale, Value bias, double epsilon, bool centred);
  Value moments(Value x, double epsilon, bool centred);
  /// The mask may be null.
  Value attention(Value q, Value k, Value v, Value mask, double scale, bool causal);

  /// The value of an integer or bool tensor of one element. Unless it follows from sizes, a call waits for it here.
  /// It is an error outside `min` to `max`. Kernels are tuned for `typical`.
  Size read_size(Value x, int64_t min = 0, int64_t max = Size::kUnbounded, int64_t typical = 64);
  /// Makes a call fail with `message` where `holds` is 0. See is_less and is_equal.
  void require(const Size& holds, std::string message);

  // The functions given to `branch` and `loop` build with this same builder, and may use any value from before. What
  // they make does not last beyond them, apart from weights.

  using Block = std::function<std::vector<Value>()>;
  /// The values of `then` if `condition`, a bool of one element, is true, and else those of `otherwise`. They must
  /// agree in dtypes and ranks. If the condition is a constant, only one of the two is called.
  std::vector<Value> branch(Value condition, const Block& then, const Block& otherwise);

  struct Iteration {
    Value again;  ///< Whether to go on. Null means true.
    std::vector<Value> carried, stacked;
  };
  /// `index` is an int64 of rank 0, which counts from 0.
  using Body = std::function<Iteration(Value index, const std::vector<Value>& carried)>;
  /// Gives the carried values after the last iteration, then the stacked ones. `condition`, which may be null, says
  /// whether to begin. If carried values change shape, `body` is called again with named sizes on those axes.
  std::vector<Value> loop(const std::optional<Size>& limit, Value condition, std::vector<Value> carried,
                          const Body& body);

  std::vector<Value> custom(op::Custom kernel, std::vector<Value> operands);

 private:
  /// A subgraph that is being built.
  struct Scope {
    std::shared_ptr<Graph> graph;
    std::vector<Value> captured;              ///< What its last inputs stand for.
    std::unordered_map<Value, Value> copies;  ///< Its own node for each value from outside.
  };

  Scope trace(const Block& block);
  /// `x` as a node of the innermost graph.
  Value local(Value x);
  Size add_size(int64_t min, int64_t max, int64_t typical);
  /// Whether `size` has a named size that this builder added after its first `count`.
  bool is_newer(const Size& size, size_t count) const;
  std::vector<Value> emit_several(Op op, std::vector<Value> inputs);

  Graph* graph_;
  std::vector<Scope> scopes_;
  std::vector<Size> added_sizes_;
  std::string layer_;
};

/// The one value that fills `x`, if it is a constant of one element or a view of one.
std::optional<double> uniform_value(Value x);
/// The value of an integer or bool tensor of one element, if it follows from constants and sizes.
std::optional<Size> known_size(Value x);

}  // namespace tensorweld
