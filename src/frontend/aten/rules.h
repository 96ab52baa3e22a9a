// How each ATen operator is written in the operator library.
#pragma once

#include <span>

#include "frontend/aten/call.h"

namespace tensorweld::aten {

using Values = std::vector<Value>;

/// The translation of the operators in `names`, which spaces separate. It serves their in-place forms too.
struct Rule {
  constexpr Rule(std::string_view names, Value (*translate)(Call&)) : names(names), one(translate) {}
  /// Results that the list leaves out, or gives as null, are refused if the program uses them.
  constexpr Rule(std::string_view names, Values (*translate)(Call&)) : names(names), several(translate) {}

  std::string_view names;
  Value (*one)(Call&) = nullptr;
  Values (*several)(Call&) = nullptr;
};

std::span<const Rule> elementwise_rules();
std::span<const Rule> view_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> layer_rules();
std::span<const Rule> image_rules();
std::span<const Rule> selection_rules();

}  // namespace tensorweld::aten
