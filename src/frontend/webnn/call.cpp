#include "frontend/webnn/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace tensorweld::webnn {
namespace {

using Name = Call::Name;

template <class T>
const T& expect(const Argument& argument, Name name, Name kind) {
  const T* value = argument.as<T>();
  if (value == nullptr) fail("expected {} for {}, got {}", kind, name, argument.to_string());
  return *value;
}

double to_real(const Argument& argument, Name name) {
  const double value = to_double(expect<MLNumber>(argument, name, "a number"));
  if (!std::isfinite(value)) fail("expected a finite number for {}, got {}", name, value);
  return value;
}

int64_t to_integer(const Argument& argument, Name name, int64_t least, int64_t most = kMaxDimension) {
  const double value = to_real(argument, name);
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    fail("expected an integer from {} to {} for {}, got {}", least, most, name, argument.to_string());
  }
  return static_cast<int64_t>(value);
}

Name to_choice(const Argument& argument, Name name, std::initializer_list<Name> choices) {
  const auto* found = std::ranges::find(choices, expect<std::string>(argument, name, "a string"));
  if (found == choices.end()) {
    fail("expected one of {} for {}, got {}", fmt::join(choices, ", "), name, argument.to_string());
  }
  return *found;
}

}  // namespace

const Argument* Call::find(Name name) {
  for (size_t i = 0; i < read_.size(); ++i) {
    if (operation_.arguments[i].name == name) read_[i] = true;
  }
  return operation_.find(name);
}

const Argument& Call::get(Name name) {
  if (!has(name)) fail("expected a value for {}, got none", name);
  return *find(name);
}

const Argument::List& Call::list(Name name, std::optional<size_t> count) {
  const auto& items = expect<Argument::List>(get(name), name, "a list");
  if (count && items.size() != *count) fail("expected {} values for {}, got {}", *count, name, get(name).to_string());
  return items;
}

bool Call::has_list(Name name) { return get(name).as<Argument::List>() != nullptr; }

void Call::check_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    const auto& [name, argument] = operation_.arguments[i];
    if (!read_[i] && !argument.empty()) fail("it has no option '{}'", name);
  }
}

Value Call::operand(Name name) {
  return has(name) ? translator_.value(expect<MLOperand>(get(name), name, "an operand")) : nullptr;
}

Value Call::operand(Name name, const Shape& shape) {
  Value value = operand(name);
  if (value != nullptr && value->shape != shape) {
    fail("expected the shape {} for {}, got {}", to_string(shape), name, to_string(value->shape));
  }
  return value;
}

std::vector<Value> Call::operands(Name name) {
  std::vector<Value> values;
  for (const Argument& item : list(name)) {
    values.push_back(translator_.value(expect<MLOperand>(item, name, "operands")));
  }
  return values;
}

Type Call::operand_type(Name name) { return expect<MLOperand>(get(name), name, "an operand").dataType(); }

bool Call::flag(Name name, bool otherwise) {
  return has(name) ? expect<bool>(get(name), name, "true or false") : otherwise;
}

double Call::real(Name name, double otherwise) { return has(name) ? to_real(get(name), name) : otherwise; }

std::vector<double> Call::reals(Name name, std::vector<double> otherwise) {
  if (!has(name)) return otherwise;
  std::vector<double> values;
  for (const Argument& item : list(name, otherwise.size())) values.push_back(to_real(item, name));
  return values;
}

std::optional<MLNumber> Call::number(Name name) {
  if (!has(name)) return std::nullopt;
  return expect<MLNumber>(get(name), name, "a number");
}

Value Call::like_input(const MLNumber& number) {
  return b.constant(input()->dtype, {}, bytes_of(number, operand_type("input")));
}

int64_t Call::integer(Name name, int64_t least, std::optional<int64_t> otherwise) {
  return otherwise && !has(name) ? *otherwise : to_integer(get(name), name, least);
}

MLIntegers Call::integers(Name name, std::optional<size_t> count, int64_t least, std::optional<int64_t> otherwise) {
  if (otherwise && !has(name)) return MLIntegers(count.value(), *otherwise);
  MLIntegers values;
  for (const Argument& item : list(name, count)) values.push_back(to_integer(item, name, least));
  return values;
}

int Call::axis(int rank, std::optional<int64_t> otherwise) {
  return static_cast<int>(
      to_integer(otherwise && !has("axis") ? Argument(*otherwise) : get("axis"), "axis", 0, rank - 1));
}

std::vector<int> Call::axes(Name name, int rank, std::vector<int> otherwise) {
  if (!has(name)) return otherwise;
  std::vector<int> values;
  for (const Argument& item : list(name)) {
    const auto axis = static_cast<int>(to_integer(item, name, 0, rank - 1));
    if (std::ranges::count(values, axis) != 0) {
      fail("expected distinct axes for {}, got {}", name, get(name).to_string());
    }
    values.push_back(axis);
  }
  return values;
}

Shape Call::shape(Name name) {
  Shape sizes;
  for (const Argument& item : list(name)) {
    const auto* dynamic = item.as<MLDimension>();
    sizes.push_back(dynamic != nullptr ? translator_.size(*dynamic) : to_integer(item, name, 1));
  }
  check_shape(shape_of(sizes));
  return sizes;
}

Name Call::choice(Name name, std::initializer_list<Name> choices) {
  return has(name) ? to_choice(get(name), name, choices) : *choices.begin();
}

std::vector<Name> Call::choices(Name name, std::initializer_list<Name> choices, std::vector<Name> otherwise) {
  if (!has(name)) return otherwise;
  std::vector<Name> values;
  for (const Argument& item : list(name, otherwise.size())) values.push_back(to_choice(item, name, choices));
  return values;
}

Type Call::type(Name name, std::optional<Type> otherwise) {
  return otherwise && !has(name) ? *otherwise : type_named(expect<std::string>(get(name), name, "a data type"));
}

void Call::require_at_least(const Size& size, const Size& least, std::string_view what) {
  const Size slack = size - least;
  if (slack.max() < 0) fail("expected {} of at least {}, got {}", what, least, size);
  if (slack.min() < 0) {
    translator_.requirements.push_back({slack, formatted("{} at least {} for {}", size, least, operation_.name)});
  }
}

}  // namespace tensorweld::webnn
