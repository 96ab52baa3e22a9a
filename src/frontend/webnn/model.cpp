#include "frontend/webnn/model.h"

#include <fmt/ranges.h>

#include "base/format.h"

namespace tensorweld::webnn {

// These are out of line because every operator's method would otherwise compile its own copies.
Argument::Argument() = default;
Argument::Argument(bool flag) : value(flag) {}
Argument::Argument(int64_t number) : value(MLNumber(number)) {}
Argument::Argument(double number) : value(MLNumber(number)) {}
Argument::Argument(MLNumber number) : value(number) {}
Argument::Argument(std::string text) : value(std::move(text)) {}
Argument::Argument(Type type) : value(std::string(name_of(type))) {}
Argument::Argument(const MLDimension& dimension) : value(dimension) {
  if (!dimension.isDynamic()) value = MLNumber(dimension.size);
}
Argument::Argument(const MLOperand& operand) : value(operand) {}
Argument::Argument(const Argument&) = default;
Argument& Argument::operator=(const Argument&) = default;
Argument::~Argument() = default;

std::string Argument::to_string() const {
  if (const auto* flag = as<bool>()) return fmt::to_string(*flag);
  if (const auto* number = as<MLNumber>()) return std::visit([](auto x) { return fmt::to_string(x); }, *number);
  if (const auto* text = as<std::string>()) return formatted("'{}'", *text);
  if (const auto* dimension = as<MLDimension>()) return dimension->name;
  if (const auto* operand = as<MLOperand>()) return describe(operand->descriptor());
  if (empty()) return "nothing";
  std::vector<std::string> items;
  for (const Argument& item : *as<List>()) items.push_back(item.to_string());
  return formatted("[{}]", fmt::join(items, ", "));
}

const Argument* Operation::find(std::string_view argument) const {
  for (const Named& named : arguments) {
    if (named.name == argument && !named.argument.empty()) return &named.argument;
  }
  return nullptr;
}

std::vector<MLOperand> Operation::operands() const {
  std::vector<MLOperand> found;
  for (const Named& named : arguments) {
    const auto* list = named.argument.as<Argument::List>();
    for (const Argument& item : list != nullptr ? std::span(*list) : std::span(&named.argument, 1)) {
      if (const auto* operand = item.as<MLOperand>()) found.push_back(*operand);
    }
  }
  return found;
}

}  // namespace tensorweld::webnn
