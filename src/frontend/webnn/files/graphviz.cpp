#include "frontend/webnn/files/graphviz.h"

#include <map>

#include "base/format.h"
#include "frontend/webnn/files/document.h"

namespace tensorweld::webnn {

std::string to_graphviz(const Model& model) {
  std::string text = "digraph webnn {\n";
  std::map<size_t, size_t> producers;
  size_t count = 0;
  // JSON's escapes for quotes, backslashes and line ends are dot's too.
  const auto add = [&](const std::string& label, std::string_view shape, std::span<const MLOperand> operands,
                       std::span<const MLOperand> results) {
    text += formatted("  n{} [shape={}, label={}];\n", count, shape, json_literal(label));
    for (const MLOperand& operand : operands) {
      text += formatted("  n{} -> n{} [label={}];\n", producers.at(operand.index()), count,
                        json_literal(describe(operand.descriptor())));
    }
    for (const MLOperand& result : results) producers[result.index()] = count;
    ++count;
  };
  for (const Source& source : model.sources) {
    add(source.bytes ? "constant" : source.operand.name(), source.bytes ? "plaintext" : "oval", {},
        {&source.operand, 1});
  }
  for (const Operation& operation : model.operations) {
    add(operation.name + (operation.label.empty() ? "" : "\n" + operation.label), "box", operation.operands(),
        operation.results);
  }
  for (const auto& [name, operand] : model.outputs) add(name, "oval", {&operand, 1}, {});
  return text + "}\n";
}

}  // namespace tensorweld::webnn
