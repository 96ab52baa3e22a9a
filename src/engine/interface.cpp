#include "engine/interface.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tensorweld {
namespace {

Dimension dimension_of(const Size& size) {
  return {size.to_string(), std::max<int64_t>(size.min(), 0),
          size.max() >= Size::kUnbounded ? Dimension::kUnbounded : size.max(), size.typical()};
}

int64_t largest(Size size, const Bindings& known) {
  for (const auto& [name, value] : known) size = size.substitute(name, value);
  return dimension_of(size).max;
}

}  // namespace

Interface::Side::Side(const char* role, const std::vector<Port>& ports, const std::vector<std::vector<int>>& orders)
    : role(role) {
  if (!orders.empty() && orders.size() != ports.size()) {
    throw UserError("expected the layouts of {} {}s, got {}", ports.size(), role, orders.size());
  }
  for (const Port& port : ports) {
    std::vector<int> row_major(port.shape.size());
    std::iota(row_major.begin(), row_major.end(), 0);
    const std::vector<int>& order = orders.empty() ? row_major : orders[infos.size()];
    if (!std::ranges::is_permutation(order, row_major)) throw UserError("{} '{}' has no valid layout", role, port.name);
    Shape& shape = shapes.emplace_back(order.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[order[axis]] = port.shape[axis];
    TensorInfo& info =
        infos.emplace_back(TensorInfo{.name = port.name, .dtype = port.dtype, .order = order, .updated = port.updated});
    std::ranges::transform(shape, std::back_inserter(info.dimensions), dimension_of);
    if (is_constant(shape)) info.fixed_shape = evaluate(shape, {});
  }
}

void Interface::Side::reject_shape(size_t index, const TensorView& tensor, std::string_view detail) const {
  throw UserError("{} '{}': expected the shape {}{}, got [{}]", role, infos[index].name, to_string(shapes[index]),
                  detail, fmt::join(tensor.shape, ", "));
}

void Interface::Side::check_dtype(size_t index, const TensorView& tensor) const {
  const TensorInfo& info = infos[index];
  if (tensor.dtype != info.dtype) {
    throw UserError("{} '{}': expected the dtype {}, got {}", role, info.name, info.dtype, tensor.dtype);
  }
}

void Interface::Side::check_shape(size_t index, const TensorView& tensor, std::span<const int64_t> shape) const {
  if (std::ranges::equal(shape, tensor.shape)) return;
  reject_shape(index, tensor, infos[index].fixed_shape ? "" : formatted(", here [{}]", fmt::join(shape, ", ")));
}

void Interface::check_types(std::span<const TensorView> inputs) const {
  const std::vector<TensorInfo>& infos = inputs_.infos;
  if (inputs.size() != infos.size()) throw UserError("expected {} inputs, got {}", infos.size(), inputs.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    inputs_.check_dtype(i, inputs[i]);
    if (const auto& fixed = infos[i].fixed_shape) inputs_.check_shape(i, inputs[i], *fixed);
    if (inputs[i].shape.size() != infos[i].order.size()) inputs_.reject_shape(i, inputs[i]);
  }
}

void Interface::check_varying_shapes(std::span<const TensorView> inputs, const Bindings& sizes) const {
  const auto matches = [&](const Size& size, int64_t given) { return size.evaluate(sizes) == given; };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs_.infos[i].fixed_shape || std::ranges::equal(inputs_.shapes[i], inputs[i].shape, matches)) continue;
    inputs_.check_shape(i, inputs[i], evaluate(inputs_.shapes[i], sizes));
  }
}

Interface::Interface(const Signature& signature, const Boundary& boundary)
    : inputs_("input", signature.inputs, boundary.input_orders),
      outputs_("output", signature.outputs, boundary.output_orders),
      conditions_(boundary.conditions) {
  for (size_t i = 0; i < outputs_.infos.size(); ++i) {
    outputs_.infos[i].depends_on_data = signature.depends_on_data(outputs_.shapes[i]);
  }
  const auto is_defined = [&](const Size& symbol) {
    return std::ranges::find(definitions_, symbol, &Definition::symbol) != definitions_.end();
  };
  std::vector<Size> used;
  for (size_t input = 0; input < inputs_.shapes.size(); ++input) {
    for (size_t axis = 0; axis < inputs_.shapes[input].size(); ++axis) {
      const Size& size = inputs_.shapes[input][axis];
      for (const Size& symbol : size.symbols()) {
        used.push_back(symbol);
        const int64_t factor = size.terms().front().coefficient;
        if (is_defined(symbol) || size != symbol * factor + size.offset()) continue;
        definitions_.push_back({symbol, symbol.to_string(), input, axis, factor, size.offset()});
      }
    }
  }
  for (const Size& symbol : used) {
    if (!is_defined(symbol)) throw UserError("the size '{}' cannot be told from the shapes of the inputs", symbol);
  }
}

void Interface::hide_last_inputs(size_t count) {
  inputs_.infos.resize(inputs_.infos.size() - count);
  inputs_.shapes.resize(inputs_.infos.size());
}

Bindings Interface::bind(std::span<const TensorView> inputs) const {
  check_types(inputs);
  Bindings sizes;
  for (const auto& [symbol, name, input, axis, factor, offset] : definitions_) {
    const int64_t value = (inputs[input].shape[axis] - offset) / factor;
    if (value < symbol.min() || value > symbol.max()) {
      inputs_.reject_shape(input, inputs[input],
                           symbol.max() == Size::kUnbounded
                               ? formatted(" with {} at least {}", name, symbol.min())
                               : formatted(" with {} from {} to {}", name, symbol.min(), symbol.max()));
    }
    sizes.emplace(name, value);
  }
  check_varying_shapes(inputs, sizes);
  for (const auto& [holds, text] : conditions_) {
    if (holds.evaluate(sizes) != 0) continue;
    std::vector<std::string> values;
    for (const auto& [symbol, name, input, axis, factor, offset] : definitions_) {
      if (!holds.depends_on(name)) continue;
      values.push_back(
          formatted("{} = {} from axis {} of '{}'", name, sizes.at(name), axis, inputs_.infos[input].name));
    }
    throw UserError("expected sizes with {}, which the model was compiled for, got {}", text,
                    fmt::join(values, " and "));
  }
  return sizes;
}

void Interface::output_shape(size_t index, const Bindings& sizes, std::span<int64_t> shape) const {
  std::ranges::transform(outputs_.shapes[index], shape.begin(), [&](const Size& size) {
    return outputs_.infos[index].depends_on_data ? largest(size, sizes) : size.evaluate(sizes);
  });
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw UserError("the inputs are too small: the output '{}' would have the shape [{}]", outputs_.infos[index].name,
                    fmt::join(shape, ", "));
  }
}

void Interface::check_output(size_t index, const TensorView& tensor, std::span<const int64_t> shape) const {
  outputs_.check_dtype(index, tensor);
  outputs_.check_shape(index, tensor, shape);
}

}  // namespace tensorweld
