#include "backend/cuda/emitter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "ir/printer.h"
#include "ops/builder.h"

namespace tensorweld::cuda {
namespace {

bool has_approximation(Value map) {
  const Function function = map->as<op::Map>()->function;
  if (function == Function::Div) {
    const double divisor = uniform_value(map->inputs[1]).value_or(0);
    return divisor > 1e-9 && divisor < 1e9;
  }
  constexpr std::array kApproximated = {Function::Exp,  Function::Sigmoid, Function::Silu,
                                        Function::Tanh, Function::Gelu,    Function::GeluTanh};
  return std::ranges::find(kApproximated, function) != kApproximated.end();
}

bool is_positive_zero(Value node) {
  const std::optional<double> value = uniform_value(node);
  return value == 0.0 && !std::signbit(*value);
}

std::string both(const std::string& guard, const std::string& condition) {
  return guard.empty() ? condition : formatted("{} && {}", guard, condition);
}

}  // namespace

std::string out_of_range_message(Value node, int axis) {
  return formatted("{} in '{}': an index is out of range for an axis of size {}", name_of(*node), node->layer,
                   node->inputs[0]->dim(axis));
}

void Emitter::set_width(int width) {
  width_ = width;
  lane_ = index_symbol(formatted("lane{}", width), width);
  lane_name_ = lane_.to_string();
}

Variable Emitter::value(Value node, const Coordinates& at, const Guard& guard) {
  if (const auto found = bound_.find(node); found != bound_.end()) return found->second;
  const std::string key = formatted("{} {} {}", node->id, to_string(at), guard);
  if (const auto found = emitted_.find(key); found != emitted_.end()) return found->second;
  kernel().reach(node->elements());
  const std::optional<Variable> vector = try_vector(node, at, guard);
  return emitted_[key] = vector ? *vector : lane_by_lane(node, at, guard);
}

std::optional<Variable> Emitter::try_vector(Value node, const Coordinates& at, const Guard& guard) {
  if (node->is<op::Constant>() && node->elements() == 1) return literal(node);
  if (node->is<op::Moments>()) return moments(node, at, guard);
  if (!computed_here_.contains(node) && kernel().plan().is_in_memory(node)) return read(node, at, guard);
  if (node->is_view()) return value(node->inputs[0], source_of(*node, at), guard);
  if (node->is<op::Iota>()) return varies(at[0]) ? std::nullopt : std::optional(integer(at[0]));
  if (const auto* size = node->as<op::SizeValue>()) return integer(size->size);
  if (node->is<op::Map>()) return map(node, at, guard);
  if (node->is<op::Cast>()) {
    const Variable operand = value(node->inputs[0], at, guard);
    return converted(operand, node->dtype, operand.width);
  }
  if (node->is<op::Reduce>()) return reduce(node, at, guard);
  if (node->is<op::Concat>()) return concat(node, at, guard);
  if (node->is<op::Pad>()) return pad(node, at, guard);
  if (node->is<op::Unfold>()) return unfold(node, at, guard);
  if (node->is<op::Gather>()) return gather(node, at, guard);
  throw InternalError("{} in '{}' is neither stored nor inlined", name_of(*node), node->layer);
}

Variable Emitter::lane_by_lane(Value node, const Coordinates& at, const Guard& guard) {
  if (std::ranges::none_of(at, [&](const Size& index) { return varies(index); })) {
    throw InternalError("cannot compute one element of {} in '{}'", name_of(*node), node->layer);
  }
  std::vector<Variable> elements;
  for (int lane = 0; lane < width_; ++lane) {
    Coordinates single;
    for (const Size& index : at) single.push_back(at_lane(index, lane));
    elements.push_back(value(node, single, guard));
  }
  const bool same =
      std::ranges::all_of(elements, [&](const Variable& element) { return element.dtype == node->dtype; });
  const DType dtype = same ? node->dtype : compute_type(node->dtype);
  std::vector<std::string> sets;
  for (int lane = 0; lane < width_; ++lane) {
    sets.push_back(formatted("$.set({}, {}[0]);", lane, converted(elements[lane], dtype, 1).name));
  }
  return {define(vector_type(dtype, width_), formatted("{}", fmt::join(sets, " "))), dtype, width_,
          std::ranges::all_of(elements, &Variable::is_zero_outside)};
}

std::optional<Variable> Emitter::read(Value node, const Coordinates& at, const Guard& guard) {
  const Storage& storage = kernel().plan().storage(node);
  const Size offset = offset_of(at, dense_strides(node->shape));
  const Size first = at_lane(offset, 0);
  const int width = varies(offset) ? width_ : 1;
  const int bytes = byte_size(node->dtype);
  if (width > 1 && (offset != first + lane_ || !first.is_multiple_of(std::min(width, 16 / bytes)))) return std::nullopt;
  // The constant stands apart, so that loads which differ only in it share an address register.
  const std::string address = formatted("p.{} + ({}) + {}", kernel().pointer(storage.buffer, node->dtype),
                                        index(first - first.offset()), first.offset());
  count_load((width * bytes + 3) / 4, storage.is_early);
  const std::string code = formatted("$ = read<{}>({}{}{});", width, address, guard.empty() ? "" : ", ", guard);
  return Variable{load(vector_type(node->dtype, width), code, storage.is_early ? Call::Prepare : Call::Fetch),
                  node->dtype, width, true};
}

std::optional<Variable> Emitter::moments(Value node, const Coordinates& at, const Guard& guard) {
  const Size row = offset_of({at.begin(), at.end() - 1}, dense_strides({node->shape.begin(), node->shape.end() - 1}));
  if (varies(row) || varies(at.back())) return std::nullopt;
  std::string pair;
  if (node == bound_moments_) {
    pair = define("Vec<float, 2>", "$ = moments;", Call::Finish);
  } else {
    const Storage& storage = kernel().plan().storage(node);
    const op::Moments& options = *node->as<op::Moments>();
    const std::string type = formatted("MomentParts<{}, 1>", storage.parts);
    const std::string parts =
        load(type,
             formatted("$ = {}::of_row(p.{} + ({}), {});", type, kernel().pointer(storage.buffer, DType::Float32),
                       index(row * 2 * storage.parts), guard.empty() ? "true" : guard),
             Call::Fetch);
    pair = define("Vec<float, 2>",
                  formatted("$ = {}.merge({}, {});", parts, float_literal(options.epsilon), options.centred));
  }
  kernel().include("moments");
  return Variable{define("Vec<float, 1>", formatted("$.set(0, {}[{}]);", pair, index(at.back()))), DType::Float32, 1};
}

Variable Emitter::literal(Value constant) {
  const std::vector<std::byte>& bytes = constant->as<op::Constant>()->bytes;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), bytes.size());
  const std::string code = formatted("$.set(0, {});", literal_code(constant->dtype, bits));
  return {define(vector_type(constant->dtype, 1), code), constant->dtype, 1, bits == 0};
}

Variable Emitter::integer(const Size& size) {
  kernel().reach(max(size, -size));
  return {define("Vec<int64_t, 1>", formatted("$.set(0, {});", index(size))), DType::Int64, 1};
}

Variable Emitter::converted(const Variable& variable, DType dtype, int width) {
  if (variable.dtype == dtype && variable.width == width) return variable;
  const std::string code = formatted("$ = to_vector<{}, {}>({});", device_type(dtype), width, variable.name);
  return {define(vector_type(dtype, width), code), dtype, width, variable.is_zero_outside};
}

Variable Emitter::apply(std::string_view function, const std::vector<Variable>& operands, DType dtype) {
  int width = 1;
  std::vector<std::string> elements;
  for (const Variable& operand : operands) {
    width = std::max(width, operand.width);
    elements.push_back(operand.element("j"));
  }
  const std::string code = formatted("TW_EACH(j, {}) $.set(j, {}({}));", width, function, fmt::join(elements, ", "));
  return {define(vector_type(compute_type(dtype), width), code), compute_type(dtype), width};
}

Variable Emitter::map(Value node, const Coordinates& at, const Guard& guard) {
  std::vector<Variable> operands;
  for (Value input : node->inputs) operands.push_back(value(input, at, guard));
  const Function function = node->as<op::Map>()->function;
  const bool approximate = is_narrow_float(node->dtype) && has_approximation(node);
  if (approximate) kernel().include("approximate");
  return apply(formatted("{}::{}", approximate ? "approximate" : "math", info(function).name), operands, node->dtype);
}

Variable Emitter::reduce(Value node, const Coordinates& at, const Guard& guard) {
  const op::Reduce& options = *node->as<op::Reduce>();
  Value operand = node->inputs[0];
  std::optional<Variable> total;
  for (int64_t step = 0; step < reduced_extent(*node).value(); ++step) {
    Coordinates source = at;
    int64_t rest = step;
    for (auto axis = options.axes.rbegin(); axis != options.axes.rend(); ++axis) {
      source[*axis] = rest % operand->dim(*axis).value();
      rest /= operand->dim(*axis).value();
    }
    const Variable term = value(operand, source, guard);
    total = total ? apply(formatted("{}{{}}", combiner_of(options.reduction)), {*total, term}, node->dtype) : term;
  }
  return *total;
}

std::optional<Emitter::Branch> Emitter::branch(const std::vector<Size>& margins, const Guard& guard) {
  if (std::ranges::any_of(margins, [](const Size& margin) { return margin.max() < 0; })) return Branch{false, guard};
  Guard result = guard;
  for (Size margin : margins) {
    if (margin.min() >= 0) continue;
    if (varies(margin)) margin = floor_div(margin, width_);
    if (varies(margin)) return std::nullopt;
    // Each condition has a variable of its own, which the taps of a window then share.
    const std::string holds =
        define("bool", formatted("$ = {} >= {};", index(margin - margin.offset()), -margin.offset()));
    result = result.empty() ? holds : define("bool", formatted("$ = {} & {};", result, holds));
  }
  return Branch{true, result};
}

Variable Emitter::choose(const Guard& condition, Variable chosen, Variable other, Value other_node) {
  // Narrow copies stay narrow. A literal loses nothing by taking the type of the value beside it.
  const bool same = chosen.dtype == other.dtype || (other_node != nullptr && uniform_value(other_node));
  const DType dtype = same ? chosen.dtype : compute_type(chosen.dtype);
  const int width = std::max(chosen.width, other.width);
  chosen = converted(chosen, dtype, width);
  other = converted(other, dtype, width);
  return {define(vector_type(dtype, width), formatted("$ = choose({}, {}, {});", condition, chosen.name, other.name)),
          dtype, width, other.is_zero_outside};
}

std::optional<Variable> Emitter::concat(Value node, const Coordinates& at, const Guard& guard) {
  const int axis = node->as<op::Concat>()->axis;
  std::optional<Variable> result;
  Size start;
  for (Value part : node->inputs) {
    Coordinates source = at;
    source[axis] = at[axis] - start;
    start += part->dim(axis);
    if (part->dim(axis) == 0) continue;
    std::vector<Size> margins;
    if (start != part->dim(axis)) margins.push_back(source[axis]);
    if (start != node->dim(axis)) margins.push_back(start - 1 - at[axis]);
    const std::optional<Branch> inside = branch(margins, guard);
    if (!inside) return std::nullopt;
    if (!inside->possible) continue;
    const Variable piece = value(part, source, inside->guard);
    result = result && inside->guard != guard ? choose(inside->guard, piece, *result, nullptr) : piece;
  }
  return result;
}

std::optional<Variable> Emitter::padded(Value node, const Coordinates& source, const std::vector<Size>& margins,
                                        const Guard& guard) {
  const std::optional<Branch> inside = branch(margins, guard);
  if (!inside) return std::nullopt;
  Value fill = node->inputs[1];
  if (!inside->possible) return value(fill, {}, guard);
  const Variable element = value(node->inputs[0], source, inside->guard);
  if (inside->guard == guard || (element.is_zero_outside && is_positive_zero(fill))) return element;
  return choose(inside->guard, element, value(fill, {}, guard), fill);
}

std::optional<Variable> Emitter::pad(Value node, const Coordinates& at, const Guard& guard) {
  const op::Pad& options = *node->as<op::Pad>();
  const Size shifted = at[options.axis] - options.before;
  Coordinates source = at;
  source[options.axis] = floor_div(shifted, options.spacing);
  const Size last = node->inputs[0]->dim(options.axis) - 1;
  return padded(node, source, {shifted, last - source[options.axis], -floor_mod(shifted, options.spacing)}, guard);
}

std::optional<Variable> Emitter::unfold(Value node, const Coordinates& at, const Guard& guard) {
  const Window& window = node->as<op::Unfold>()->window;
  const size_t axes = window.size.size();
  Coordinates source = {at[0]};
  std::vector<Size> margins;
  for (size_t i = 0; i < axes; ++i) {
    const Size& pixel = source.emplace_back(at[1 + i] * window.stride[i] + at[1 + axes + i] * window.dilation[i] -
                                            window.pad_before[i]);
    if (window.pad_before[i] != 0) margins.push_back(pixel);
    if (window.pad_after[i] != 0) margins.push_back(node->inputs[0]->shape[1 + i] - 1 - pixel);
  }
  source.push_back(at.back());
  return padded(node, source, margins, guard);
}

Emitter::Selection Emitter::select_indexed(Value node, int axis, OutOfRange out_of_range, const Coordinates& at,
                                           const std::string& guard) {
  const auto indices = std::span(node->inputs).subspan(node->is<op::Gather>() ? 1 : 2);
  const auto after = at.begin() + axis + indices[0]->rank();
  Selection selection{{at.begin(), at.begin() + axis}, {}};
  for (Value indices_of_axis : indices) {
    const int indexed = static_cast<int>(selection.at.size());
    const Size& count = node->inputs[0]->dim(indexed);
    const std::string given =
        converted(value(indices_of_axis, {at.begin() + axis, after}, guard), DType::Int64, 1).element("0");
    std::string code = formatted("$ = least<int64_t>(greatest<int64_t>({}, 0), {});", given, index(count - 1));
    if (out_of_range == OutOfRange::Error) {
      const std::string inside = define("bool", formatted("$ = {0} >= 0 && {0} < {1};", given, index(count)));
      act(formatted("if ({}) {}", both(guard, "!" + inside), kernel().raise(out_of_range_message(node, indexed))));
      selection.inside =
          selection.inside.empty() ? inside : define("bool", formatted("$ = {};", both(selection.inside, inside)));
      code = formatted("$ = {};", given);
    }
    selection.at.push_back(as_index(define("Index", code), count));
  }
  selection.at.insert(selection.at.end(), after, at.end());
  return selection;
}

std::optional<Variable> Emitter::gather(Value node, const Coordinates& at, const Guard& guard) {
  const op::Gather& options = *node->as<op::Gather>();
  const auto first = at.begin() + options.axis;
  if (std::any_of(first, first + node->inputs[1]->rank(), [&](const Size& index) { return varies(index); })) {
    return std::nullopt;
  }
  const auto [source, inside] = select_indexed(node, options.axis, options.out_of_range, at, guard);
  if (inside.empty()) return value(node->inputs[0], source, guard);
  const Guard safe = define("bool", formatted("$ = {};", both(guard, inside)));
  Variable element = value(node->inputs[0], source, safe);
  if (!is_float(node->dtype)) return element;
  const Variable nan{define("Vec<float, 1>", "$.set(0, bit_cast<float>(0x7fc00000));"), DType::Float32, 1};
  return choose(inside, element, converted(nan, element.dtype, 1), nullptr);
}

Variable Emitter::store(Value node, const Size& offset, const Variable& variable, Buffer buffer,
                        std::string_view condition) {
  Variable stored = converted(variable, node->dtype, width_);
  const std::string address = load(
      formatted("{}*", device_type(node->dtype)),
      formatted("$ = p.{} + ({});", kernel().pointer(buffer, node->dtype), index(at_lane(offset, 0))), Call::Prepare);
  act(formatted("if ({}) write({}, {});", condition, address, stored.name));
  return stored;
}

Reader::Reader(KernelWriter& kernel, Value value, const Shape& shape, int width) : code_(kernel, width) {
  Coordinates at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    at.push_back(code_.coordinate(shape[axis], axis + 1 == shape.size() ? width : 1));
  }
  at.back() += code_.lane();
  result_ = code_.value(value, reshaped(at, shape, value->shape));
}

std::string Reader::to_struct(std::string_view name, std::optional<DType> dtype) {
  return code_.to_struct(name, {}, code_.converted(result_, dtype.value_or(result_.dtype), code_.width()).name);
}

}  // namespace tensorweld::cuda
