#include "backend/cuda/accessor.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/format.h"

namespace tensorweld::cuda {
namespace {

/// The numbers of the variables, v0, v1, ..., that `code` names.
std::vector<int> variables_in(std::string_view code) {
  std::vector<int> found;
  for (size_t i = 0; i + 1 < code.size(); ++i) {
    const bool starts_word = i == 0 || std::isalnum(code[i - 1]) == 0;
    if (code[i] == 'v' && starts_word && std::isdigit(code[i + 1]) != 0) {
      found.push_back(std::stoi(std::string(code.substr(i + 1, 9))));
    }
  }
  return found;
}

std::string with_name(std::string code, const std::string& name) {
  for (size_t at = 0; (at = code.find('$', at)) != std::string::npos;) code.replace(at, 1, name);
  return code;
}

}  // namespace

std::string vector_type(DType dtype, int width) { return formatted("Vec<{}, {}>", device_type(dtype), width); }

std::string Variable::element(std::string_view index) const {
  const std::string code = formatted("{}[{}]", name, width == 1 ? "0" : index);
  return dtype != compute_type(dtype) ? formatted("widen({})", code) : code;
}

Size AccessorCode::coordinate(const Size& count, int step) {
  kernel_->reach(count);
  const std::string code =
      step == 1 ? formatted("$ = c{};", coordinates_) : formatted("$ = divide_index(c{}, {});", coordinates_, step);
  ++coordinates_;
  return as_index(load("Index", code, Call::Prepare), ceil_div(count, step)) * step;
}

std::string AccessorCode::define(std::string type, std::string code, Call earliest) {
  return add({std::move(type), std::move(code), {}, earliest, false});
}

std::string AccessorCode::load(std::string type, std::string code, Call earliest) {
  return add({std::move(type), std::move(code), {}, earliest, true});
}

std::string AccessorCode::add(Statement statement) {
  const auto [entry, is_new] =
      by_code_.try_emplace(statement.type + statement.code, formatted("v{}", statements_.size()));
  if (!is_new) return entry->second;
  statement.operands = variables_in(statement.code);
  for (const int operand : statement.operands) {
    statement.earliest = std::max(statement.earliest, statements_[operand].earliest);
  }
  statements_.push_back(std::move(statement));
  return entry->second;
}

Size AccessorCode::as_index(const std::string& variable, const Size& count) {
  Size symbol = index_symbol(variable, count);
  if (!symbol.is_constant()) index_variables_[symbol.to_string()] = variable;
  return symbol;
}

std::string AccessorCode::index(const Size& size) {
  return size_code(size, [&](const Size::Atom& atom) { return atom_code(atom); });
}

std::string AccessorCode::atom_code(const Size::Atom& atom) {
  using Kind = Size::Atom::Kind;
  if (const auto found = index_variables_.find(atom.text); found != index_variables_.end()) return found->second;
  if (atom.kind == Kind::Symbol) {
    return "p." + kernel_->size_argument(Size::symbol(atom.text, atom.min, atom.max, atom.typical));
  }
  const std::string left = index(atom.left);
  const std::string right = index(atom.right);
  const std::string quotient =
      formatted("{}<Index>({}, {})", atom.left.min() >= 0 ? "divide_index" : "divide_down", left, right);
  std::string code = quotient;
  if (atom.kind == Kind::Mod) {
    code = formatted("{} - {} * ({})", left, load("Index", formatted("$ = {};", quotient), Call::Prepare), right);
  }
  if (atom.kind == Kind::Min) code = formatted("least<Index>({}, {})", left, right);
  if (atom.kind == Kind::Max) code = formatted("greatest<Index>({}, {})", left, right);
  return index_variables_[atom.text] = load("Index", formatted("$ = {};", code), Call::Prepare);
}

bool AccessorCode::is_early() const {
  return std::ranges::none_of(statements_,
                              [](const Statement& statement) { return statement.earliest != Call::Prepare; });
}

std::string AccessorCode::to_struct(std::string_view name, std::string_view parameters, std::string_view result) const {
  std::vector<Call> calls(statements_.size(), Call::Finish);
  for (size_t i = statements_.size(); i-- > 0;) {
    const Statement& statement = statements_[i];
    if (statement.is_load && (!loads_late_ || statement.type == "Index")) calls[i] = statement.earliest;
    for (const int operand : statement.operands) calls[operand] = std::min(calls[operand], calls[i]);
  }
  std::string members;
  std::array<std::string, 3> bodies;
  for (size_t i = 0; i < statements_.size(); ++i) {
    const std::string variable = formatted("v{}", i);
    if (!statements_[i].type.empty()) members += formatted("  {} {};\n", statements_[i].type, variable);
    bodies.at(static_cast<size_t>(calls[i])) += formatted("    {}\n", with_name(statements_[i].code, variable));
  }
  if (!result.empty()) bodies[2] += formatted("    return {};\n", result);
  std::string coordinates;
  for (int i = 0; i < coordinates_; ++i) coordinates += formatted(", Index c{}", i);
  return formatted(
      "struct {} {{\n{}"
      "  TW_INLINE void prepare(const P& p{}) {{\n{}  }}\n"
      "  TW_INLINE void fetch(const P& p) {{\n{}  }}\n"
      "  TW_INLINE auto finish(const P& p{}{}) {{\n{}  }}\n}};",
      name, members, coordinates, bodies[0], bodies[1], parameters.empty() ? "" : ", ", parameters, bodies[2]);
}

}  // namespace tensorweld::cuda
