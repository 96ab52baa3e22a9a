#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "passes/views.h"

namespace tensorweld {
namespace {

/// How many axes of x come before the last ones that together have `columns` elements.
std::optional<int> row_axes(Value x, const Size& columns) {
  Size trailing = 1;
  int axis = x->rank();
  while (trailing != columns && axis > 0) trailing *= x->dim(--axis);
  return trailing == columns ? std::optional(axis) : std::nullopt;
}

}  // namespace

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

std::optional<std::pair<Value, double>> split_factor(Value x) {
  if (!x->is(Function::Mul) && !x->is(Function::Div)) return std::nullopt;
  if (const auto right = uniform_value(x->inputs[1])) {
    return std::pair(x->inputs[0], x->is(Function::Mul) ? *right : 1 / *right);
  }
  const auto left = x->is(Function::Mul) ? uniform_value(x->inputs[0]) : std::nullopt;
  return left ? std::optional(std::pair(x->inputs[1], *left)) : std::nullopt;
}

Value ColumnMap::vector(Rewriter& rewriter) const {
  Shape row = repeated->shape;
  std::fill_n(row.begin(), *row_axes(repeated, columns), 1);
  return views::reshape(rewriter, views::broadcast(rewriter, rewriter.ahead(unbroadcast(repeated)), row), {columns});
}

std::optional<ColumnMap> match_column_map(Value map, Value tensor, const Size& columns) {
  const bool commutes = map->is(Function::Add) || map->is(Function::Mul);
  if (!commutes && !map->is(Function::Sub) && !map->is(Function::Div)) return std::nullopt;
  const bool is_first = map->inputs[0] == tensor;
  if (!is_first && !(commutes && map->inputs[1] == tensor)) return std::nullopt;

  Value repeated = map->inputs[is_first ? 1 : 0];
  Value source = unbroadcast(repeated);
  const std::optional<int> rows = row_axes(map, columns);
  if (!rows || source->stage == Stage::Call) return std::nullopt;
  const Shape shape = views::aligned_shape(source, map->rank());
  if (element_count(std::span(shape).first(*rows)) != 1) return std::nullopt;
  return ColumnMap{map->as<op::Map>()->function, tensor, repeated, columns};
}

}  // namespace tensorweld
