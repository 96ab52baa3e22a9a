#pragma once

#include <set>
#include <unordered_map>

#include "frontend/onnx/constraints.h"
#include "frontend/onnx/folding.h"
#include "frontend/onnx/operand.h"

namespace tensorweld::from_onnx {

using Attributes = std::map<std::string_view, const onnx::Attribute*>;

/// The names of a graph or of one call of a function.
struct Scope {
  const Scope* parent = nullptr;
  const onnx::Opsets* opsets;
  const Attributes* arguments = nullptr;  ///< Of the function that this is in.
  std::unordered_map<std::string_view, Operand> values;

  /// Throws UserError if no scope has it.
  const Operand& find(std::string_view name) const;
};

/// Walks a model's graphs and functions, and applies each node's rule.
class Translator {
 public:
  Translator(const onnx::Model& model, const InputShapes& shapes, Translation& translation)
      : builder(translation.graph),
        constraints(builder, shapes, translation.requirements),
        model_(model),
        translation_(translation) {}

  /// The graph's outputs. `scope` holds its inputs.
  std::vector<Operand> run(const onnx::Graph& graph, Scope& scope);
  /// A weight, or a constant if it is small.
  Operand stored(const onnx::Tensor& tensor);

  const std::vector<Graph::Named>& model_inputs() const { return translation_.graph.inputs(); }

  /// What makes one random draw differ from every other: int64s of rank 0.
  struct Draw {
    Value seed;  ///< Differs from one translation to the next.
    std::vector<Value> counters;
  };
  Draw draw();
  bool is_random_state(Value x) const { return x == random_state_; }

  Builder builder;
  Constraints constraints;
  Folder folder;
  std::vector<Value> loop_indices;  ///< Of the loops around the node in hand that are not unrolled.

 private:
  void run(const std::vector<onnx::Node>& nodes, Scope& scope);
  void run(const onnx::Node& node, Scope& scope);
  std::vector<Operand> inline_call(const onnx::Function& function, const std::vector<Operand>& inputs,
                                   Attributes arguments);
  Value checked(Value result);

  const onnx::Model& model_;
  Translation& translation_;
  std::map<const onnx::Tensor*, Value> weights_;
  std::set<std::string> weight_names_;
  Value random_state_ = nullptr;
  int depth_ = 0;
  int64_t nodes_ = 0;
};

std::vector<const onnx::Graph*> subgraphs(const onnx::Node& node);
/// The model's own function that `node` calls, or null.
const onnx::Function* find_function(const onnx::Model& model, const onnx::Node& node);

}  // namespace tensorweld::from_onnx
