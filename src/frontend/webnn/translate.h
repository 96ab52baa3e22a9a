#pragma once

#include <map>
#include <set>

#include "frontend/webnn/model.h"
#include "ops/builder.h"

namespace tensorweld::webnn {

/// Builds the IR's graph from a model's parts, and throws an Error for one that is not valid.
class Translator {
 public:
  /// Something that dynamic dimensions must satisfy at each call.
  struct Requirement {
    Size slack;  ///< At least 0.
    std::string text;
  };

  Translator() = default;
  explicit Translator(const Model& model);
  Translator(const Translator&) = delete;
  Translator& operator=(const Translator&) = delete;

  void add_source(const Source& source);
  /// Its results are the operands from the index `first` on.
  std::vector<MLOperandDescriptor> add_operation(const Operation& operation, size_t first);

  Value value(const MLOperand& operand) const { return values_.at(operand.index()); }
  /// A dynamic dimension must be one that an earlier operand has.
  Size size(const MLDimension& dimension) const;

  Graph graph;
  Builder builder{graph};
  std::vector<Bytes> weights;  ///< In the graph's order.
  std::vector<Requirement> requirements;

 private:
  void declare(const MLDimension& dimension);

  /// Some of the fastest kernels need to know that a dimension is not 0.
  std::set<std::string> never_empty_;
  std::map<size_t, Value> values_;
  std::map<std::string, Size> sizes_;
};

}  // namespace tensorweld::webnn
