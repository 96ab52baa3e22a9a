#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/dtype.h"
#include "ir/op.h"
#include "ir/signature.h"

namespace tensorweld {

/// The earliest time at which a value can be computed.
enum class Stage : uint8_t {
  Compile,  ///< From constants alone.
  Load,     ///< From weights and constants.
  Call,     ///< From inputs or symbolic sizes.
};

struct Node;
using Value = const Node*;

/// One operation and the tensor that it gives.
struct Node {
  Op op;
  std::vector<Value> inputs;
  DType dtype;
  Shape shape;
  Stage stage;
  int id;             ///< Its place in Graph::nodes().
  std::string layer;  ///< The source model's name for where it came from.

  template <class... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is(Function function) const { return is<op::Map>() && as<op::Map>()->function == function; }
  bool is_view() const { return is<op::Reshape, op::Transpose, op::Broadcast, op::Slice>(); }
  bool is_elementwise() const { return is<op::Map, op::Cast>(); }
  bool is_control() const { return is<op::ReadSize, op::Require, op::If, op::While>(); }
  /// Of an If, While or Custom. Any other node has none.
  std::span<const Port> results() const;

  int rank() const { return static_cast<int>(shape.size()); }
  /// A negative axis counts from the end.
  const Size& dim(int axis) const { return shape.at(axis < 0 ? axis + rank() : axis); }
  Size elements() const { return element_count(shape); }
};

/// A pure function from inputs and weights to outputs and to new contents for some inputs.
///
/// Nodes never change, and stand in the order of evaluation. A pass builds a new graph.
class Graph {
 public:
  struct Named {
    std::string name;
    Value value;
  };
  /// After the call, `input` holds `value`.
  struct Update {
    Value input, value;
  };

  Value add_input(std::string name, DType dtype, Shape shape);
  Value add_weight(std::string name, DType dtype, Shape shape);
  void add_output(std::string name, Value value) { outputs_.push_back({std::move(name), value}); }
  void add_update(Value input, Value value) { updates_.push_back({input, value}); }
  /// Appends a node without checking it, or returns the equal node that exists. ops::Builder is the checked way.
  Value add(Op op, std::vector<Value> inputs, DType dtype, Shape shape, std::string layer = {});
  /// A named size that is new to this graph and its subgraphs.
  Size add_size(int64_t min, int64_t max, int64_t typical);

  bool owns(Value value) const;
  const std::vector<Value>& nodes() const { return nodes_; }
  const std::vector<Named>& inputs() const { return inputs_; }
  const std::vector<Named>& weights() const { return weights_; }
  const std::vector<Named>& outputs() const { return outputs_; }
  const std::vector<Update>& updates() const { return updates_; }
  /// The values of the outputs, then those of the updates.
  std::vector<Value> results() const;
  Signature signature() const;

 private:
  std::vector<std::unique_ptr<const Node>> storage_;
  std::vector<Value> nodes_;
  std::unordered_multimap<size_t, Value> by_hash_;
  std::vector<Named> inputs_, weights_, outputs_;
  std::vector<Update> updates_;
  int added_sizes_ = 0;
};

/// Who uses each node, counting only control nodes and nodes that they or a result depend on.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Each user once, in graph order.
  const std::vector<Value>& users(Value value) const { return users_[value->id]; }
  bool is_result(Value value) const { return is_result_[value->id]; }
  bool is_live(Value value) const { return is_result(value) || !users(value).empty() || value->is_control(); }
  bool has_one_use(Value value) const { return !is_result(value) && users(value).size() == 1; }

 private:
  std::vector<std::vector<Value>> users_;
  std::vector<bool> is_result_;
};

}  // namespace tensorweld
