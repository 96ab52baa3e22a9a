#include "ir/signature.h"

#include <algorithm>

namespace tensorweld {

bool Signature::depends_on_data(const Shape& shape) const {
  const auto is_given = [&](const Size& symbol) {
    const auto mentions = [name = symbol.to_string()](const Size& size) { return size.depends_on(name); };
    return std::ranges::any_of(inputs, [&](const Port& input) { return std::ranges::any_of(input.shape, mentions); });
  };
  return std::ranges::any_of(shape, [&](const Size& size) { return !std::ranges::all_of(size.symbols(), is_given); });
}

}  // namespace tensorweld
