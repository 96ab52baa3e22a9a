#include "weld/archive.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/limits.h"

namespace tensorweld::weld {
namespace {

using Json = nlohmann::json;
using Kind = Size::Atom::Kind;

/// Each operand costs as much as all before it.
constexpr size_t kMostOperands = 256;

struct Operation {
  std::string_view name;
  std::optional<Kind> kind;
  Size (*apply)(const Size&, const Size&);
};

const std::array<Operation, 6> kOperations = {{
    {"add", {}, [](const Size& a, const Size& b) { return a + b; }},
    {"mul", {}, [](const Size& a, const Size& b) { return a * b; }},
    {"floor_div", Kind::FloorDiv, floor_div},
    {"floor_mod", Kind::Mod, floor_mod},
    {"min", Kind::Min, min},
    {"max", Kind::Max, max},
}};

/// `[operation, operands...]`, or the operand if there is only one.
Json applied(const char* operation, Json operands) {
  if (operands.size() == 1) return std::move(operands[0]);
  operands.insert(operands.begin(), operation);
  return operands;
}

}  // namespace

struct Archive::State {
  struct Level {
    Json* json;
    const char* name;  ///< Null in a list.
    size_t index;
    std::vector<std::string_view> asked = {};
  };

  Json& here() const { return *levels.back().json; }

  Json to_json(const Size::Atom& atom) {
    if (atom.kind != Kind::Symbol) {
      const auto name = std::ranges::find(kOperations, std::optional(atom.kind), &Operation::kind)->name;
      return Json::array({name, to_json(atom.left), to_json(atom.right)});
    }
    Json& symbol = root["sizes"][atom.text];
    if (symbol.is_null()) symbol = Json::array({atom.min, atom.typical, atom.max});
    return atom.text;
  }

  Json to_json(const Size& size) {
    if (size.is_constant()) return size.value();
    Json terms = Json::array();
    for (const Size::Term& term : size.terms()) {
      Json factors = Json::array();
      if (term.coefficient != 1) factors.push_back(term.coefficient);
      for (const auto& factor : term.factors) factors.push_back(to_json(*factor));
      terms.push_back(applied("mul", std::move(factors)));
    }
    if (size.offset() != 0) terms.push_back(size.offset());
    return applied("add", std::move(terms));
  }

  static int64_t integer(const Json& json) {
    if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)) {
      throw UserError("expected an integer");
    }
    return json.get<int64_t>();
  }

  Size symbol(const std::string& name) {
    if (const auto found = symbols.find(name); found != symbols.end()) return found->second;
    limits::check_size_name(name);
    const Json& range = root.at("sizes").at(name);
    const int64_t least = integer(range.at(0));
    const int64_t most = integer(range.at(2));
    if (least < -Size::kUnbounded || least > Size::kUnbounded) throw UserError("the size '{}' is out of range", name);
    return symbols[name] = Size::symbol(name, least, most, integer(range.at(1)));
  }

  Size to_size(const Json& json) {
    if (json.is_string()) return symbol(json.get<std::string>());
    if (!json.is_array()) return integer(json);
    const auto operation = std::ranges::find(kOperations, json.at(0).get<std::string>(), &Operation::name);
    if (operation == kOperations.end() || json.size() > kMostOperands) {
      throw UserError("expected a size");
    }
    Size size = to_size(json.at(1));
    for (size_t i = 2; i < json.size(); ++i) size = operation->apply(size, to_size(json[i]));
    return size;
  }

  Json root;
  Sections sections;
  Missing missing = Missing::IsError;
  std::vector<Level> levels;
  std::vector<bool> taken;  ///< Of the sections, in reading.
  std::map<std::string, Size> symbols;
};

Sections Archive::write(const Visit& visit, int indent) {
  State state{.sections = Sections(1)};
  Json document;
  state.levels.push_back({&document, "", 0});
  Archive archive(state, false);
  visit(archive);
  if (!state.root.is_null()) document["sizes"] = std::move(state.root["sizes"]);
  const std::string text = document.dump(indent, ' ', false, Json::error_handler_t::replace);
  const auto bytes = std::as_bytes(std::span(text));
  state.sections[0] = SharedBytes(std::vector(bytes.begin(), bytes.end()));
  return std::move(state.sections);
}

void Archive::read(Sections sections, Missing missing, const Visit& visit) {
  State state{.sections = std::move(sections), .missing = missing};
  state.taken.resize(state.sections.size());
  const auto* text = reinterpret_cast<const char*>(state.sections[0].data());
  limits::check_json({text, state.sections[0].size()});
  state.root = Json::parse(text, text + state.sections[0].size(), nullptr, /*allow_exceptions=*/false);
  state.levels.push_back({&state.root, "", 0, {"sizes"}});
  Archive archive(state, true);
  try {
    visit(archive);
  } catch (const Json::exception& error) {
    archive.fail(error.what());
  }
}

void Archive::fail(std::string_view problem) const {
  std::string place;
  for (const State::Level& level : std::span(state_.levels).subspan(1)) {
    place += level.name == nullptr ? formatted("[{}]", level.index)
                                   : formatted("{}{}", place.empty() ? "" : ".", level.name);
  }
  throw UserError("{}{}{}", place, place.empty() ? "" : ": ", problem);
}

void Archive::scalar(bool& value) {
  if (is_reading_) {
    value = state_.here().get<bool>();
  } else {
    state_.here() = value;
  }
}

void Archive::scalar(std::string& value) {
  if (is_reading_) {
    value = state_.here().get<std::string>();
  } else {
    state_.here() = value;
  }
}

void Archive::scalar(int64_t& value) {
  if (!is_reading_) {
    state_.here() = value;
    return;
  }
  if (!state_.here().is_number_integer()) fail("expected an integer");
  value = State::integer(state_.here());
}

void Archive::scalar(double& value) {
  Json& json = state_.here();
  if (!is_reading_) {
    json = std::isfinite(value) ? Json(value) : Json(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
  } else if (json == "nan" || json == "inf" || json == "-inf") {
    value = std::stod(json.get<std::string>());
  } else {
    value = json.get<double>();
  }
}

void Archive::scalar(Size& value) {
  if (!is_reading_) {
    state_.here() = state_.to_json(value);
    return;
  }
  try {
    value = state_.to_size(state_.here());
  } catch (const UserError& error) {
    fail(error.what());
  }
}

void Archive::scalar(SharedBytes& value) {
  int64_t index = std::ssize(state_.sections);
  scalar(index);
  if (!is_reading_) return state_.sections.push_back(value);
  if (index < 1 || index >= std::ssize(state_.sections) || state_.taken[index]) fail("expected a section of its own");
  state_.taken[index] = true;
  value = state_.sections[index];
}

bool Archive::optional(bool has_value) { return is_reading_ ? !state_.here().is_null() : has_value; }

size_t Archive::list(size_t count) {
  if (!is_reading_) state_.here() = Json::array_t(count);
  if (!state_.here().is_array()) fail("expected a list");
  return state_.here().size();
}

std::string Archive::choice(std::string_view name) {
  begin_object();
  if (!is_reading_) return std::string(name);
  if (state_.here().size() != 1) fail("expected one field");
  return state_.here().begin().key();
}

void Archive::begin_object() {
  if (!is_reading_) state_.here() = Json::object();
  if (!state_.here().is_object()) fail("expected a JSON object");
}

void Archive::end_object() {
  if (!is_reading_) return;
  const std::vector<std::string_view>& asked = state_.levels.back().asked;
  for (const auto& [name, value] : state_.here().get_ref<const Json::object_t&>()) {
    if (std::ranges::find(asked, name) == asked.end())
      fail(formatted("the field '{}' is unknown to this release", name));
  }
}

bool Archive::enter(const char* name) {
  Json& object = state_.here();
  if (is_reading_) {
    state_.levels.back().asked.emplace_back(name);
    if (!object.contains(name)) {
      if (state_.missing == Missing::IsError) fail(formatted("the field '{}' is missing", name));
      return false;
    }
  }
  state_.levels.push_back({&object[name], name, 0});
  return true;
}

void Archive::enter(size_t index) { state_.levels.push_back({&state_.here()[index], nullptr, index}); }

void Archive::leave() { state_.levels.pop_back(); }

void describe(Archive& archive, std::vector<std::byte>& value) {
  SharedBytes bytes(value);
  archive.scalar(bytes);
  if (archive.is_reading()) value.assign(bytes.view().begin(), bytes.view().end());
}

void describe(Archive& archive, DType& value) {
  std::string name(name_of(value));
  archive.scalar(name);
  if (!archive.is_reading()) return;
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) archive.fail(formatted("the dtype '{}' is unknown to this release", name));
  value = *dtype;
}

}  // namespace tensorweld::weld
