#include "compiler/interface.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace tensorweld {

Interface::Side::Side(const char* role, const std::vector<Port>& ports, const std::vector<std::vector<int>>& orders)
    : role(role) {
  for (size_t i = 0; i < ports.size(); ++i) {
    Shape& shape = shapes.emplace_back(ports[i].shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) shape.at(orders.at(i).at(axis)) = ports[i].shape[axis];
    infos.push_back({ports[i].name, ports[i].dtype, std::nullopt, orders.at(i), ports[i].updated});
    if (is_constant(shape)) infos.back().fixed_shape = evaluate(shape, {});
  }
}

void Interface::Side::reject_shape(size_t index, const TensorView& tensor, std::string_view detail) const {
  throw UserError("{} '{}': expected the shape {}{}, got [{}]", role, infos[index].name, to_string(shapes[index]),
                  detail, fmt::join(tensor.shape, ", "));
}

void Interface::Side::check_types(std::span<const TensorView> tensors) const {
  if (tensors.size() != infos.size()) throw UserError("expected {} {}s, got {}", infos.size(), role, tensors.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    const TensorInfo& info = infos[i];
    if (tensors[i].dtype != info.dtype) {
      throw UserError("{} '{}': expected the dtype {}, got {}", role, info.name, info.dtype, tensors[i].dtype);
    }
    if (info.fixed_shape ? !std::ranges::equal(*info.fixed_shape, tensors[i].shape)
                         : tensors[i].shape.size() != shapes[i].size()) {
      reject_shape(i, tensors[i]);
    }
  }
}

void Interface::Side::check_varying_shapes(std::span<const TensorView> tensors, const Bindings& sizes) const {
  for (size_t i = 0; i < infos.size(); ++i) {
    if (infos[i].fixed_shape) continue;
    const auto matches = [&](const Size& size, int64_t given) { return size.evaluate(sizes) == given; };
    if (std::ranges::equal(shapes[i], tensors[i].shape, matches)) continue;
    reject_shape(i, tensors[i], formatted(", here [{}]", fmt::join(evaluate(shapes[i], sizes), ", ")));
  }
}

Interface::Interface(const Signature& signature, const Boundary& boundary)
    : inputs_("input", signature.inputs, boundary.input_orders),
      outputs_("output", signature.outputs, boundary.output_orders),
      conditions_(boundary.conditions) {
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

Bindings Interface::bind(std::span<const TensorView> inputs) const {
  inputs_.check_types(inputs);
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
  inputs_.check_varying_shapes(inputs, sizes);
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

std::vector<std::vector<int64_t>> Interface::output_shapes(const Bindings& sizes) const {
  std::vector<std::vector<int64_t>> shapes;
  for (size_t i = 0; i < outputs_.shapes.size(); ++i) {
    const std::vector<int64_t>& shape = shapes.emplace_back(evaluate(outputs_.shapes[i], sizes));
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
      throw UserError("the inputs are too small: the output '{}' would have the shape [{}]", outputs_.infos[i].name,
                      fmt::join(shape, ", "));
    }
  }
  return shapes;
}

void Interface::check_outputs(std::span<const TensorView> outputs, const Bindings& sizes) const {
  outputs_.check_types(outputs);
  outputs_.check_varying_shapes(outputs, sizes);
}

}  // namespace tensorweld
