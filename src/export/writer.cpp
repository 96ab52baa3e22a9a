#include "export/writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ir/element.h"

namespace tensorweld::exporting {
namespace {

template <class T>
std::vector<std::byte> bytes_of(std::span<const T> values) {
  const std::span bytes = std::as_bytes(values);
  return {bytes.begin(), bytes.end()};
}

std::string identify(const std::string& type, const std::vector<Name>& inputs, const Attributes& attributes) {
  std::string key = type;
  for (const Name& input : inputs) key += '\0' + input;
  for (const auto& [name, value, reference] : attributes) {
    key += '\0' + name;
    if (const auto* integer = std::get_if<int64_t>(&value)) key += formatted("={}", *integer);
    if (const auto* real = std::get_if<float>(&value)) key += formatted("={}", *real);
    if (const auto* text = std::get_if<std::string>(&value)) key += '=' + *text;
    if (const auto* list = std::get_if<Integers>(&value)) key += formatted("={}", fmt::join(*list, ","));
  }
  return key;
}

void note_uses(const onnx::Node& node, std::unordered_set<Name>& used) {
  used.insert(node.inputs.begin(), node.inputs.end());
  for (const onnx::Attribute& attribute : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute.value)) {
      for (const onnx::Node& inner : (*graph)->nodes) note_uses(inner, used);
    }
  }
}

}  // namespace

Name Names::claim(const std::string& wanted) {
  if (wanted.empty()) return claim("value");
  Name name = wanted;
  while (!repeats_.try_emplace(name, 0).second) name = formatted("{}_{}", wanted, ++repeats_[wanted]);
  return name;
}

Writer Writer::nested() const {
  Writer inner(*names_);
  inner.symbols_ = symbols_;
  return inner;
}

Name Writer::operator()(const std::string& type, const std::vector<Name>& inputs, Attributes attributes) {
  Name& result = known_[identify(type, inputs, attributes)];
  if (result.empty()) result = several(1, type, inputs, std::move(attributes)).front();
  return result;
}

void Writer::add_node(const std::string& type, std::vector<Name> inputs, std::vector<Name> outputs,
                      Attributes attributes) {
  Name name = outputs.at(0);
  graph_.nodes.push_back({type, std::move(inputs), std::move(outputs), std::move(attributes), std::move(name)});
}

std::vector<Name> Writer::several(size_t count, const std::string& type, std::vector<Name> inputs,
                                  Attributes attributes) {
  std::vector<Name> outputs(count);
  for (Name& output : outputs) output = names_->claim(layer_ + "/" + type);
  add_node(type, std::move(inputs), outputs, std::move(attributes));
  return outputs;
}

Name Writer::initializer(const std::string& wanted, DType dtype, Integers dims, SharedBytes values) {
  graph_.initializers.push_back({names_->claim(wanted), onnx::element_type(dtype), std::move(dims), std::move(values)});
  return graph_.initializers.back().name;
}

Name Writer::literal(DType dtype, Integers dims, std::vector<std::byte> bytes) {
  Name& name =
      known_[formatted("{} {} ", dtype, dims.size()).append(reinterpret_cast<const char*>(bytes.data()), bytes.size())];
  if (name.empty()) name = initializer("constant", dtype, std::move(dims), SharedBytes(std::move(bytes)));
  return name;
}

Name Writer::scalar(Scalar value, DType dtype) {
  return with_element(dtype, [&]<class T>(T) {
    const T element = std::visit([](auto number) { return convert<T>(number); }, value);
    return literal(dtype, {}, bytes_of(std::span(&element, 1)));
  });
}

Name Writer::integers(const Integers& values) {
  return literal(DType::Int64, {std::ssize(values)}, bytes_of(std::span(values)));
}

Name Writer::atom(const Size::Atom& atom) {
  using enum Size::Atom::Kind;
  auto& write = *this;
  if (atom.kind == Symbol) {
    const auto found = symbols_.find(atom.text);
    if (found == symbols_.end())
      throw UserError("the size '{}' cannot be told from the shapes of the inputs", atom.text);
    return found->second;
  }
  const Name left = size(atom.left);
  const Name right = size(atom.right);
  if (atom.kind != FloorDiv) return write(atom.kind == Mod ? "Mod" : atom.kind == Min ? "Min" : "Max", {left, right});
  // Div truncates, while Mod has the divisor's sign.
  return write("Div", {atom.left.min() >= 0 ? left : write("Sub", {left, write("Mod", {left, right})}), right});
}

Name Writer::size(const Size& size) {
  Name sum = size.is_constant() || size.offset() != 0 ? integers({size.offset()}) : Name();
  for (const auto& [coefficient, factors] : size.terms()) {
    Name product = coefficient != 1 ? integers({coefficient}) : Name();
    for (const auto& factor : factors) {
      product = product.empty() ? atom(*factor) : (*this)("Mul", {atom(*factor), product});
    }
    sum = sum.empty() ? product : (*this)("Add", {product, sum});
  }
  return sum;
}

Name Writer::sizes(const Shape& shape) {
  if (is_constant(shape)) return integers(evaluate(shape, {}));
  std::vector<Name> parts;
  for (const Size& part : shape) parts.push_back(size(part));
  return (*this)("Concat", parts, {{"axis", int64_t{0}}});
}

Name Writer::size_value(const Size& size) {
  return size.is_constant() ? scalar(size.value(), DType::Int64)
                            : (*this)("Squeeze", {this->size(size), integers({0})});
}

void Writer::learn_sizes(const Name& x, const Shape& shape) {
  auto& write = *this;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Size& size = shape[axis];
    for (const Size& symbol : size.symbols()) {
      const int64_t factor = size.terms().front().coefficient;
      if (symbols_.contains(symbol.to_string()) || size != symbol * factor + size.offset()) continue;
      Name value = write("Gather", {write("Shape", {x}), integers({axis})});
      if (size.offset() != 0) value = write("Sub", {value, integers({size.offset()})});
      define_size(symbol, factor == 1 ? value : write("Div", {value, integers({factor})}));
    }
  }
}

Name Writer::cast(const Name& x, DType from, DType to) {
  return from == to ? x : (*this)("Cast", {x}, {{"to", static_cast<int64_t>(onnx::element_type(to))}});
}

Name Writer::reshape(const Name& x, const Shape& shape) {
  // Otherwise 0 stands for the operand's size. Engines fuse fewer reshapes that have the attribute.
  const bool may_be_empty = std::ranges::any_of(shape, [](const Size& size) { return size.min() <= 0; });
  return (*this)("Reshape", {x, sizes(shape)}, may_be_empty ? Attributes{{"allowzero", int64_t{1}}} : Attributes{});
}

Name Writer::expand(const Name& x, const Shape& shape) { return (*this)("Expand", {x, sizes(shape)}); }

Name Writer::transpose(const Name& x, const std::vector<int>& order) {
  return std::ranges::is_sorted(order) ? x
                                       : (*this)("Transpose", {x}, {{"perm", Integers(order.begin(), order.end())}});
}

Name Writer::slice(const Name& x, int axis, const Size& start, const Size& end, int64_t step) {
  return (*this)("Slice", {x, size(start), size(end), integers({axis}), integers({step})});
}

Name Writer::pad(const Name& x, const Name& fill, Shape before, const Shape& after) {
  before.insert(before.end(), after.begin(), after.end());
  if (std::ranges::all_of(before, [](const Size& amount) { return amount == 0; })) return x;
  return (*this)("Pad", {x, sizes(before), fill});
}

Name Writer::iota(const Size& count) { return (*this)("Range", {size_value(0), size_value(count), size_value(1)}); }

onnx::Graph Writer::finish(std::vector<onnx::ValueInfo> inputs, std::vector<onnx::ValueInfo> outputs) {
  std::unordered_set<Name> used;
  for (const onnx::ValueInfo& output : outputs) used.insert(output.name);
  const auto is_used = [&](const Name& name) { return used.contains(name); };
  onnx::Graph graph{.name = names_->claim("graph"), .inputs = std::move(inputs), .outputs = std::move(outputs)};
  for (onnx::Node& node : std::views::reverse(graph_.nodes)) {
    if (std::ranges::none_of(node.outputs, is_used)) continue;
    note_uses(node, used);
    graph.nodes.push_back(std::move(node));
  }
  std::ranges::reverse(graph.nodes);
  std::ranges::copy_if(graph_.initializers, std::back_inserter(graph.initializers), is_used, &onnx::Tensor::name);
  return graph;
}

}  // namespace tensorweld::exporting
