#pragma once

#include <initializer_list>

#include "frontend/webnn/translate.h"
#include "ops/formula.h"

namespace tensorweld::webnn {

/// An operation as its rule reads it. An accessor throws TypeError for an argument of the wrong kind or out of range,
/// and for an absent one that has no default.
class Call {
 public:
  using Name = std::string_view;

  Call(Translator& translator, const Operation& operation)
      : b(translator.builder), translator_(translator), operation_(operation), read_(operation.arguments.size()) {}

  bool has(Name name) { return find(name) != nullptr; }
  bool has_list(Name name);

  /// Null if absent.
  Value operand(Name name);
  /// Null if absent, and otherwise of `shape`.
  Value operand(Name name, const Shape& shape);
  Value input() { return operand("input"); }
  ops::Formula formula(Name name = "input") { return {b, operand(name)}; }
  std::vector<Value> operands(Name name);
  Type operand_type(Name name);

  bool flag(Name name, bool otherwise = false);
  /// A finite number.
  double real(Name name, double otherwise);
  std::vector<double> reals(Name name, std::vector<double> otherwise);
  std::optional<MLNumber> number(Name name);
  /// `number` as a scalar of the input's data type.
  Value like_input(const MLNumber& number);

  int64_t integer(Name name, int64_t least, std::optional<int64_t> otherwise = {});
  /// `count` integers of at least `least`, each `otherwise` if the list is absent.
  MLIntegers integers(Name name, std::optional<size_t> count, int64_t least, std::optional<int64_t> otherwise = {});
  int axis(int rank, std::optional<int64_t> otherwise = {});
  /// Distinct axes.
  std::vector<int> axes(Name name, int rank, std::vector<int> otherwise);
  Shape shape(Name name);

  /// The first of `choices` is the default.
  Name choice(Name name, std::initializer_list<Name> choices);
  /// As many as `otherwise` has.
  std::vector<Name> choices(Name name, std::initializer_list<Name> choices, std::vector<Name> otherwise);
  Type type(Name name, std::optional<Type> otherwise = {});

  /// Fails now if `size < least` for certain, and otherwise at a call where it is so.
  void require_at_least(const Size& size, const Size& least, std::string_view what);
  /// Throws for an argument that the rule did not ask for.
  void check_all_read() const;

  Builder& b;
  /// For a result whose dtype does not tell its data type.
  std::optional<Type> result_type;

 private:
  const Argument* find(Name name);
  const Argument& get(Name name);
  const Argument::List& list(Name name, std::optional<size_t> count = {});

  Translator& translator_;
  const Operation& operation_;
  std::vector<bool> read_;
};

}  // namespace tensorweld::webnn
