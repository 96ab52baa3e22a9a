#include "ops/loops.h"

#include "ops/movement.h"

namespace tensorweld::ops {

std::vector<Value> repeat(Builder& b, const Size& steps, std::vector<Value> carried, const Builder::Body& body) {
  const bool is_short = steps.is_constant() && steps.value() > 0 && steps.value() <= kLongestUnrolledLoop;
  if (!is_short) return b.loop(steps, nullptr, std::move(carried), body);
  std::vector<std::vector<Value>> rows;
  for (int64_t step = 0; step < steps.value(); ++step) {
    Builder::Iteration next = body(b.size_value(step), carried);
    carried = std::move(next.carried);
    rows.push_back(std::move(next.stacked));
  }
  for (Value stacked : stack_each(b, rows)) carried.push_back(stacked);
  return carried;
}

Value element_at(Builder& b, Value x, int axis, Value index) {
  const std::optional<Size> known = known_size(index);
  return known ? remove_axes(b, b.slice(x, axis, *known, 1), {axis}) : b.gather(x, axis, {index}, OutOfRange::Clamp);
}

std::vector<Value> stack_each(Builder& b, const std::vector<std::vector<Value>>& rows) {
  std::vector<Value> stacks;
  for (size_t column = 0; column < rows.at(0).size(); ++column) {
    std::vector<Value> parts;
    for (const std::vector<Value>& row : rows) parts.push_back(insert_axis(b, row.at(column), 0));
    stacks.push_back(b.concat(std::move(parts), 0));
  }
  return stacks;
}

}  // namespace tensorweld::ops
