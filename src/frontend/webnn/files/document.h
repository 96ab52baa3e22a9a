// A graph file of rustnn, whichever its syntax. Functions here throw DataError.
#pragma once

#include <filesystem>
#include <functional>

#include "frontend/webnn/model.h"

namespace tensorweld::webnn {

/// Each `where` tells a reader of an error message where in the file the part stands.
struct Document {
  /// An input, or a constant with one of the three initialisers.
  struct Tensor {
    std::string name;
    MLOperandDescriptor descriptor;
    std::string where;
    Bytes bytes;
    std::optional<MLNumber> fill;
    std::optional<std::string> weights_key;
  };
  /// An option gives an operand by its name, or by the number N of the one called `operand_N`.
  struct Node {
    std::vector<std::string> results;
    std::string operation;
    std::vector<std::string> inputs;
    std::vector<Operation::Named> options;
    std::string where;
  };
  struct Output {
    std::string name, value, where;
  };

  std::vector<Tensor> inputs, constants;
  std::vector<Node> nodes;
  std::vector<Output> outputs;
};

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A name as the text format has it: `.` becomes `_` and `::` becomes `__`.
std::string sanitized(std::string name);

/// "f32" for float32, "u8" for uint8 and "bf16" for bfloat16.
std::string short_name(Type type);

Document parse_text(std::string_view text);
std::string print_text(const Document& document);
Document parse_json(std::string_view text);
std::string print_json(const Document& document);
/// An option's value as JSON spells it.
std::string json_literal(const Argument& argument);
/// Empty unless it is a string, a number or a boolean.
Argument parse_json_literal(std::string_view literal);

/// `read_weights` gives the bytes of a constant that has a `weights_key`.
Model to_model(const Document& document, const std::function<Bytes(const Document::Tensor&)>& read_weights);
Document to_document(const Model& model);

}  // namespace tensorweld::webnn
