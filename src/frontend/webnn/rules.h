// Each operator has one rule: the operands that it takes, and its translation into the operator library.
#pragma once

#include "frontend/webnn/call.h"

namespace tensorweld::webnn {

/// In place of a set of data types: that of the first operand.
constexpr Types kSame = 0;
constexpr bool kOptional = true;

struct OperandLimits {
  std::string_view name;
  Types types = kSame;
  int min_rank = 0;
  int max_rank = kMaxRank;
  bool optional = false;
};

/// What both validation and `opSupportLimits` go by. Operands stand in the order of the method's parameters.
struct Limits {
  std::vector<OperandLimits> operands;
  std::vector<OperandLimits> results;
};

/// One operand called "input" and one result, with the same limits.
Limits single_input(Types types, int min_rank = 0, int max_rank = kMaxRank);
inline const Limits kOfFloat = single_input(kFloats);
inline const Limits kOfAny = single_input(kAny);

struct Rule {
  Rule(std::string_view name, const Limits& limits, Value (*one)(Call&)) : name(name), limits(&limits), one(one) {}
  Rule(std::string_view name, const Limits& limits, std::vector<Value> (*many)(Call&))
      : name(name), limits(&limits), many(many) {}

  std::string_view name;
  const Limits* limits;
  Value (*one)(Call&) = nullptr;
  std::vector<Value> (*many)(Call&) = nullptr;
};

std::span<const Rule> elementwise_rules();
std::span<const Rule> image_rules();
std::span<const Rule> layer_rules();
std::span<const Rule> movement_rules();
std::span<const Rule> recurrent_rules();

/// These throw TypeError.
const Rule& rule_named(std::string_view name);
void check_operands(const Limits& limits, const Operation& operation);

MLOpSupportLimits support_limits();

}  // namespace tensorweld::webnn
