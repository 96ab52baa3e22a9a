#pragma once

#include "frontend/webnn/translate.h"

namespace tensorweld::webnn {

/// Collects a model, and checks each part as it comes by translating it. Throws TypeError.
class Recorder {
 public:
  Recorder();

  MLOperand input(std::string name, const MLOperandDescriptor& descriptor);
  MLOperand constant(const MLOperandDescriptor& descriptor, Bytes bytes);
  std::vector<MLOperand> apply(Operation operation);
  /// The part that `outputs` depend on.
  Model model(const MLNamedOperands& outputs) const;

 private:
  MLOperand add_source(std::string name, const MLOperandDescriptor& descriptor, Bytes bytes);

  uint64_t id_;
  size_t operands_ = 0;
  std::set<std::string> input_names_;
  Model all_;
  Translator scratch_;
};

/// Throws TypeError unless `bytes` bytes are a tensor of `descriptor`.
void check_contents(const MLOperandDescriptor& descriptor, size_t bytes);

}  // namespace tensorweld::webnn
