// Evaluates graphs that have no composites.
#pragma once

#include "backend/cpu/primitives.h"

namespace tensorweld::cpu {

/// A graph, which must outlive this, with all that depends on weights and constants alone already evaluated.
class Program {
 public:
  /// Copies the weights that are borrowed, and shares the others.
  Program(const Graph& graph, std::span<const Tensor> weights);

  /// The nodes that each call evaluates, in order.
  const std::vector<Value>& steps() const { return steps_; }
  /// The values that are kept between calls, by node. The others have no data.
  const std::vector<Tensor>& prepared() const { return prepared_; }

  /// The values of `Graph::results()`, which may be views of inputs and of prepared values. Appends each step's time to
  /// `microseconds`, if given.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const Bindings& bindings,
                          std::vector<double>* microseconds = nullptr) const;

 private:
  void run_step(const Node& node, const Bindings& bindings, std::vector<Tensor>& values) const;

  const Graph* graph_;
  std::vector<Value> steps_;
  std::vector<Value> last_user_;  ///< By node. Null for a result, which is never released.
  std::vector<Tensor> prepared_;
};

/// The values of `graph.results()`, each dense and in memory of its own.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, std::span<const Tensor> weights = {},
                             const Bindings& bindings = {});

}  // namespace tensorweld::cpu
