#include "frontend/webnn/rules.h"

#include <fmt/ranges.h>

namespace tensorweld::webnn {
namespace {

const std::map<std::string_view, const Rule*>& all_rules() {
  static const auto rules = [] {
    std::map<std::string_view, const Rule*> by_name;
    for (const auto group : {elementwise_rules, image_rules, layer_rules, movement_rules, recurrent_rules}) {
      for (const Rule& rule : group()) by_name.emplace(rule.name, &rule);
    }
    return by_name;
  }();
  return rules;
}

void check_operand(const OperandLimits& limits, Types types, const Argument& argument) {
  const auto* operand = argument.as<MLOperand>();
  if (operand == nullptr) fail("expected an operand for {}, got {}", limits.name, argument.to_string());
  if ((types & set_of(operand->dataType())) == 0) {
    std::vector<std::string_view> names;
    for (const Type type : members(types)) names.push_back(name_of(type));
    fail("expected the data type {} for {}, got {}", fmt::join(names, " or "), limits.name,
         name_of(operand->dataType()));
  }
  const auto rank = static_cast<int>(operand->shape().size());
  if (rank >= limits.min_rank && rank <= limits.max_rank) return;
  if (limits.min_rank == limits.max_rank) fail("expected rank {} for {}, got {}", limits.min_rank, limits.name, rank);
  fail("expected a rank from {} to {} for {}, got {}", limits.min_rank, limits.max_rank, limits.name, rank);
}

}  // namespace

Limits single_input(Types types, int min_rank, int max_rank) {
  return {{{"input", types, min_rank, max_rank}}, {{"output", kSame, min_rank, max_rank}}};
}

const Rule& rule_named(std::string_view name) {
  const auto found = all_rules().find(name);
  if (found == all_rules().end()) fail("WebNN has no operator '{}'", name);
  return *found->second;
}

void check_operands(const Limits& limits, const Operation& operation) {
  Types first = kSame;
  for (const OperandLimits& expected : limits.operands) {
    const Argument* argument = operation.find(expected.name);
    if (argument == nullptr && expected.optional) continue;
    if (argument == nullptr) fail("expected an operand for {}, got none", expected.name);
    const auto* list = expected.name == "inputs" ? argument->as<Argument::List>() : nullptr;
    for (const Argument& item : list != nullptr ? std::span(*list) : std::span(argument, 1)) {
      check_operand(expected, expected.types == kSame ? first : expected.types, item);
      if (first == kSame) first = set_of(item.as<MLOperand>()->dataType());
    }
  }
}

MLOpSupportLimits support_limits() {
  const MLTensorLimits any{members(kAny | kPacked), {0, kMaxRank}};
  MLOpSupportLimits all{"nhwc", kMaxDimension * byte_size(DType::Int64), any, any, any};
  for (const auto& [name, rule] : all_rules()) {
    auto& entry = all.operators[std::string(name)];
    for (const auto* side : {&rule->limits->operands, &rule->limits->results}) {
      for (const OperandLimits& limits : *side) {
        const Types types = limits.types == kSame ? rule->limits->operands.front().types : limits.types;
        entry[std::string(limits.name)] = {members(types), {limits.min_rank, limits.max_rank}};
      }
    }
  }
  return all;
}

}  // namespace tensorweld::webnn
