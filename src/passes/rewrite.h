#pragma once

#include <functional>

#include "ops/builder.h"

namespace tensorweld {

/// Builds a new graph from the live nodes of an old one. Inputs, weights and outputs keep their places.
class Rewriter : public Builder {
 public:
  /// Gives the replacement of an old node, of the same dtype and shape, or null to copy the node.
  using Rule = std::function<Value(Rewriter&, Value)>;

  /// The new value of an old node that came before the one in hand.
  Value operator[](Value old) const { return replacements_[old->id]; }
  std::vector<Value> inputs_of(Value old) const;
  /// The new value of an old node that may come later, in which case it is copied now, with what it needs.
  Value ahead(Value old);
  /// Uses in the old graph.
  const Uses& uses() const { return uses_; }

  friend Graph rewrite(const Graph& graph, const Rule& rule);

 private:
  Rewriter(const Graph& from, Graph& to) : Builder(to), uses_(from), replacements_(from.nodes().size()) {}

  Uses uses_;
  std::vector<Value> replacements_;
};

Graph rewrite(const Graph& graph, const Rewriter::Rule& rule);

}  // namespace tensorweld
