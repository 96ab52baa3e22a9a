// The builder's sizes from data, branches, loops and custom kernels.
#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "ir/element.h"
#include "ops/builder.h"

namespace tensorweld {
namespace {

/// A loop is tuned for values that have grown by this much.
constexpr int64_t kTypicalTrips = 16;

std::optional<Size> apply_to_sizes(Function function, bool on_bools, const Shape& x) {
  switch (function) {
    case Function::Neg: return -x[0];
    case Function::Abs: return max(x[0], -x[0]);
    case Function::Add: return x[0] + x[1];
    case Function::Sub: return x[0] - x[1];
    case Function::Mul: return x[0] * x[1];
    case Function::Min: return min(x[0], x[1]);
    case Function::Max: return max(x[0], x[1]);
    case Function::Equal: return is_equal(x[0], x[1]);
    case Function::NotEqual: return 1 - is_equal(x[0], x[1]);
    case Function::Less: return is_less(x[0], x[1]);
    case Function::LessEqual: return 1 - is_less(x[1], x[0]);
    case Function::Where: return x[0] * x[1] + (1 - x[0]) * x[2];
    default: break;
  }
  if (on_bools) {
    if (function == Function::Not) return 1 - x[0];
    if (function == Function::And) return min(x[0], x[1]);
    if (function == Function::Or) return max(x[0], x[1]);
  } else if (x.size() == 2 && x[1].min() > 0) {
    const bool is_positive = x[0].min() >= 0;
    if (function == Function::FloorDiv || (function == Function::Div && is_positive)) return floor_div(x[0], x[1]);
    if (function == Function::FloorMod || (function == Function::Rem && is_positive)) return floor_mod(x[0], x[1]);
  }
  return std::nullopt;
}

/// Whether every value of `size` is one of `dtype`, with room for arithmetic on it.
bool fits(const Size& size, DType dtype) {
  if (dtype == DType::Int64) return !size.is_constant() || (size.min() > INT32_MIN && size.max() < INT32_MAX);
  return with_element(dtype, [&]<class T>(T) {
    return convert<int64_t>(convert<T>(size.min())) == size.min() &&
           convert<int64_t>(convert<T>(size.max())) == size.max() && (size.min() >= 0 || !is_unsigned(dtype));
  });
}

std::optional<Size> size_within(Value x, int depth) {
  if (depth == 0 || is_float(x->dtype) || x->elements() != 1) return std::nullopt;
  if (const auto* size = x->as<op::SizeValue>()) return size->size;
  if (const auto* constant = x->as<op::Constant>()) {
    return with_element(x->dtype, [&](auto element) {
      std::memcpy(&element, constant->bytes.data(), sizeof element);
      return Size(convert<int64_t>(element));
    });
  }
  if (!x->is_view() && !x->is_elementwise()) return std::nullopt;
  Shape operands;
  for (Value input : x->inputs) {
    const std::optional<Size> operand = size_within(input, depth - 1);
    if (!operand || !fits(*operand, input->dtype)) return std::nullopt;
    operands.push_back(*operand);
  }
  std::optional<Size> result = operands[0];
  if (const auto* map = x->as<op::Map>()) result = apply_to_sizes(map->function, x->dtype == DType::Bool, operands);
  if (x->is<op::Cast>() && x->dtype == DType::Bool) result = 1 - is_equal(operands[0], 0);
  return result && fits(*result, x->dtype) ? result : std::nullopt;
}

Value as_condition(Builder& b, std::string_view operation, Value x) {
  if (x == nullptr) return b.scalar(true, DType::Bool);
  if (x->dtype != DType::Bool || x->elements() != 1) {
    throw UserError("{}: expected one bool as the condition, got {} {}", operation, x->dtype, to_string(x->shape));
  }
  return b.reshape(x, {});
}

void require_alike(std::string_view what, const std::vector<Value>& first, const std::vector<Value>& second) {
  if (first.size() != second.size()) throw UserError("{}: got {} and {} values", what, first.size(), second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i]->dtype == second[i]->dtype && first[i]->rank() == second[i]->rank()) continue;
    throw UserError("{}: got {} {} and {} {}", what, first[i]->dtype, to_string(first[i]->shape), second[i]->dtype,
                    to_string(second[i]->shape));
  }
}

/// One named size for all axes that have the same two sizes, so that axes which agree are known to.
class SharedSizes {
 public:
  Size of(const Size& first, const Size& second, const std::function<Size()>& make) {
    const auto [entry, is_new] = sizes_.try_emplace({first.to_string(), second.to_string()});
    if (is_new) entry->second = make();
    return entry->second;
  }

 private:
  std::map<std::pair<std::string, std::string>, Size> sizes_;
};

}  // namespace

std::optional<Size> known_size(Value x) { return size_within(x, 12); }

Value Builder::emit(Op op, std::vector<Value> inputs, DType dtype, Shape shape) {
  if (scopes_.empty()) return graph_->add(std::move(op), std::move(inputs), dtype, std::move(shape), layer_);
  for (Value& input : inputs) input = local(input);
  return scopes_.back().graph->add(std::move(op), std::move(inputs), dtype, std::move(shape), layer_);
}

Value Builder::local(Value x) {
  Scope& scope = scopes_.back();
  if (scope.graph->owns(x)) return x;
  if (const auto copy = scope.copies.find(x); copy != scope.copies.end()) return copy->second;
  // Constants and sizes are copied, so that they are still known inside.
  if (x->stage == Stage::Compile || known_size(x)) return scope.copies[x] = emit(x->op, x->inputs, x->dtype, x->shape);
  scope.captured.push_back(x);
  return scope.copies[x] = scope.graph->add_input(x->layer, x->dtype, x->shape);
}

Builder::Scope Builder::trace(const Block& block) {
  const std::string layer = layer_;
  scopes_.push_back({std::make_shared<Graph>()});
  try {
    for (Value value : block()) scopes_.back().graph->add_output({}, local(value));
  } catch (...) {
    scopes_.pop_back();
    throw;
  }
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  layer_ = layer;
  return scope;
}

Size Builder::add_size(int64_t min, int64_t max, int64_t typical) {
  return added_sizes_.emplace_back(graph_->add_size(min, max, typical));
}

bool Builder::is_newer(const Size& size, size_t count) const {
  return std::ranges::any_of(std::span(added_sizes_).subspan(count),
                             [&](const Size& symbol) { return size.depends_on(symbol.to_string()); });
}

std::vector<Value> Builder::emit_several(Op op, std::vector<Value> inputs) {
  Value node = emit(std::move(op), std::move(inputs), DType::Bool, {});
  std::vector<Value> results;
  for (const Port& port : node->results()) {
    results.push_back(emit(op::Result{static_cast<int>(results.size())}, {node}, port.dtype, port.shape));
  }
  return results;
}

Size Builder::read_size(Value x, int64_t min, int64_t max, int64_t typical) {
  if (is_float(x->dtype) || x->elements() != 1) {
    throw UserError("expected one integer as a size, got {} {}", x->dtype, to_string(x->shape));
  }
  if (const std::optional<Size> known = known_size(x)) {
    const Size below = min <= -Size::kUnbounded ? 0 : is_less(*known, min);
    const Size above = max >= Size::kUnbounded ? 0 : is_less(max, *known);
    require(1 - below - above, formatted("expected a size from {} to {}, got {}", min, max, *known));
    return *known;
  }
  if (min == max) return min;
  Value integer = cast(reshape(x, {}), DType::Int64);
  if (!scopes_.empty()) integer = local(integer);
  for (Value node : (scopes_.empty() ? *graph_ : *scopes_.back().graph).nodes()) {
    const auto* read = node->as<op::ReadSize>();
    if (read != nullptr && node->inputs[0] == integer && read->size.min() >= min && read->size.max() <= max) {
      return read->size;
    }
  }
  Size size = add_size(min, max, typical);
  emit(op::ReadSize{size}, {integer}, DType::Int64, {});
  return size;
}

void Builder::require(const Size& holds, std::string message) {
  if (holds.min() > 0) return;
  if (holds == 0 && scopes_.empty()) throw UserError("{}", message);
  emit(op::Require{holds, std::move(message)}, {}, DType::Bool, {});
}

std::vector<Value> Builder::branch(Value condition, const Block& then, const Block& otherwise) {
  condition = as_condition(*this, "if", condition);
  if (const auto known = known_size(condition); known && known->is_constant())
    return *known != 0 ? then() : otherwise();
  const size_t outer_sizes = added_sizes_.size();
  const Scope first = trace(then);
  const Scope second = trace(otherwise);
  const std::vector<Value> ones = first.graph->results();
  const std::vector<Value> others = second.graph->results();
  require_alike("if: expected branches that agree in dtypes and ranks", ones, others);

  std::vector<Port> results;
  SharedSizes shared;
  for (size_t i = 0; i < ones.size(); ++i) {
    Shape& shape = results.emplace_back(Port{{}, ones[i]->dtype, ones[i]->shape}).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Size& one = ones[i]->shape[axis];
      const Size& other = others[i]->shape[axis];
      if (one == other && !is_newer(one, outer_sizes)) continue;
      shape[axis] = shared.of(one, other, [&] {
        return add_size(std::max<int64_t>(std::min(one.min(), other.min()), 0), std::max(one.max(), other.max()),
                        std::max(one.typical(), other.typical()));
      });
    }
  }
  std::vector<Value> operands{condition};
  for (const Scope* scope : {&first, &second}) std::ranges::copy(scope->captured, std::back_inserter(operands));
  return emit_several(op::If{first.graph, second.graph, std::move(results)}, std::move(operands));
}

std::vector<Value> Builder::loop(const std::optional<Size>& limit, Value condition, std::vector<Value> carried,
                                 const Body& body) {
  condition = as_condition(*this, "loop", condition);
  const size_t outer_sizes = added_sizes_.size();
  std::vector<Port> results;
  for (Value value : carried) results.push_back({{}, value->dtype, value->shape});

  const auto iterate = [&] {
    Graph& graph = *scopes_.back().graph;
    Value index = graph.add_input("index", DType::Int64, {});
    std::vector<Value> inputs;
    for (const Port& port : results) inputs.push_back(graph.add_input(port.name, port.dtype, port.shape));
    const Iteration next = body(index, inputs);
    require_alike("loop: expected carried values that keep their dtypes and ranks", inputs, next.carried);
    std::vector<Value> outputs{as_condition(*this, "loop", next.again)};
    for (const auto* values : {&next.carried, &next.stacked}) std::ranges::copy(*values, std::back_inserter(outputs));
    return outputs;
  };
  // An axis that changes gets a named size. Axes share one for as long as they change alike.
  const auto widen_shapes = [&](const std::vector<Value>& next) {
    SharedSizes shared;
    std::map<std::string, Size> successors;
    bool widened = false;
    for (size_t i = 0; i < results.size(); ++i) {
      for (int axis = 0; axis < next[1 + i]->rank(); ++axis) {
        Size& size = results[i].shape[axis];
        const Size& after = next[1 + i]->dim(axis);
        const Size& expected =
            is_newer(size, outer_sizes) ? successors.try_emplace(size.to_string(), after).first->second : size;
        if (expected == after) continue;
        size = shared.of(size, after, [&] { return add_size(0, Size::kUnbounded, size.typical() + kTypicalTrips); });
        widened = true;
      }
    }
    return widened;
  };
  Scope scope = trace(iterate);
  while (widen_shapes(scope.graph->results())) scope = trace(iterate);

  const std::vector<Value> outputs = scope.graph->results();
  const bool is_counted = limit && known_size(condition) == Size(1) && known_size(outputs[0]) == Size(1);
  const Size trips = is_counted
                         ? max(*limit, 0)
                         : add_size(0, limit ? std::max<int64_t>(limit->max(), 0) : Size::kUnbounded, kTypicalTrips);
  SharedSizes shared;
  for (Value stacked : std::span(outputs).subspan(1 + carried.size())) {
    Shape shape{trips};
    for (const Size& size : stacked->shape) {
      const auto make = [&] { return add_size(0, size.max(), size.typical()); };
      shape.push_back(is_newer(size, outer_sizes) ? shared.of(size, size, make) : size);
    }
    results.push_back({{}, stacked->dtype, std::move(shape)});
  }
  const int count = static_cast<int>(carried.size());
  carried.insert(carried.begin(), condition);
  std::ranges::copy(scope.captured, std::back_inserter(carried));
  return emit_several(op::While{scope.graph, count, limit, std::move(results)}, std::move(carried));
}

std::vector<Value> Builder::custom(op::Custom kernel, std::vector<Value> operands) {
  constexpr int kMostThreads = 1024;
  const auto is_of_name = [](char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0; };
  if (kernel.kernel.empty() || !std::ranges::all_of(kernel.kernel, is_of_name)) {
    throw UserError("expected the name of a CUDA function, got '{}'", kernel.kernel);
  }
  if (kernel.threads < 1 || kernel.threads > kMostThreads || kernel.shared_bytes < 0 || kernel.results.empty()) {
    throw UserError("{}: expected 1 to {} threads, at least 0 bytes of shared memory and a result, got {}, {} and {}",
                    kernel.kernel, kMostThreads, kernel.threads, kernel.shared_bytes, kernel.results.size());
  }
  return emit_several(std::move(kernel), std::move(operands));
}

}  // namespace tensorweld
