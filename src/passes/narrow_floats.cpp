#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/element.h"
#include "passes/precision.h"
#include "passes/subgraphs.h"

namespace tensorweld {
namespace {

bool is_one_of(Value node, std::initializer_list<Function> functions) {
  return std::ranges::any_of(functions, [&](Function function) { return node->is(function); });
}

bool has_finite_value_above(const op::Constant& constant, double limit) {
  std::vector<float> values(constant.bytes.size() / sizeof(float));
  std::ranges::copy(constant.bytes, reinterpret_cast<std::byte*>(values.data()));
  return std::ranges::any_of(values, [&](float value) { return std::isfinite(value) && std::abs(value) > limit; });
}

/// Whether its result can be far larger than its operands.
bool grows(Value node) {
  const auto adds_up = [](const auto* op) {
    return op != nullptr && (op->reduction == Reduction::Sum || op->reduction == Reduction::Product);
  };
  return is_one_of(node, {Function::Exp, Function::Expm1, Function::Pow, Function::Sinh, Function::Cosh}) ||
         (node->is(Function::Mul) && node->inputs[0] == node->inputs[1]) || adds_up(node->as<op::Reduce>()) ||
         adds_up(node->as<op::WindowReduce>());
}

/// Narrowness starts at products and normalisations, so masks, positions and angles never lose a digit.
class Narrower {
 public:
  Narrower(const Graph& graph, DType dtype, std::unordered_set<Value> too_large, std::span<const std::string> layers)
      : dtype_(dtype), layers_(layers), too_large_(std::move(too_large)), kept_(nodes_of_layers(graph, layers)) {}

  Value operator()(Rewriter& r, Value old) {
    if (old->is<op::If, op::While>() && !kept_.contains(old)) {
      return rewrite_subgraphs(r, old, [&](const Graph& graph, std::span<const Value> operands) {
        return narrow_subgraph(graph, operands, old->as<op::While>(), r.uses().users(old));
      });
    }
    if (old->dtype != DType::Float32) return nullptr;
    if (carries_huge_constant(old)) huge_.insert(old);
    if (old->stage != Stage::Call) return nullptr;
    if (kept_.contains(old) || carries_kept_value(old)) {
      wide_.insert(old);
      return nullptr;
    }
    Value narrow = nullptr;
    if (old->is<op::MatMul, op::Convolution>()) {
      if (!all_fit(old->inputs) || old->inputs[0]->dtype != DType::Float32 || is_outer_product(old)) return nullptr;
      if (!fits(old)) return with_narrow_operands(r, old, 2, DType::Float32);
      narrow = with_narrow_operands(r, old, 2, dtype_);
    } else if (fits(old)) {
      narrow = narrowed(r, old);
    }
    if (narrow == nullptr) return nullptr;
    narrow_.insert(old);
    // Simplifying removes this cast wherever the user is narrow too.
    return r.cast(narrow, DType::Float32);
  }

 private:
  /// What must stay in float32 does so on its way into a subgraph, round a loop and out again.
  Graph narrow_subgraph(const Graph& graph, std::span<const Value> operands, const op::While* loop,
                        std::span<const Value> results) {
    Narrower inner(graph, dtype_, {}, layers_);
    const auto input = [&](size_t i) { return graph.inputs()[i].value; };
    const auto output = [&](size_t i) { return graph.outputs()[i].value; };
    const int carried = loop != nullptr ? loop->carried : 0;
    for (size_t i = 0; i < operands.size(); ++i) inner.inherit(input(i), *this, operands[i]);
    Graph narrow;
    for (bool again = true; std::exchange(again, false);) {
      inner.narrow_.clear();
      narrow = rewrite(graph, std::ref(inner));
      for (int i = 1; i <= carried; ++i) again |= inner.inherit(input(i), inner, output(i));
    }
    for (Value result : results) {
      const int index = result->as<op::Result>()->index;
      inherit(result, inner, index < carried ? input(1 + index) : output(index + (loop != nullptr ? 1 : 0)));
    }
    return narrow;
  }

  /// Gives `x` the reasons that `source` has for staying in float32, and says whether one is new.
  bool inherit(Value x, const Narrower& owner, Value source) {
    const bool becomes_huge = owner.huge_.contains(source) && huge_.insert(x).second;
    return (owner.wide_.contains(source) && wide_.insert(x).second) || becomes_huge;
  }

  static bool is_outer_product(Value product) { return product->is<op::MatMul>() && product->inputs[0]->dim(-1) == 1; }
  bool fits(Value x) const { return !huge_.contains(x) && !wide_.contains(x) && !too_large_.contains(x); }
  bool all_fit(std::span<const Value> values) const {
    return std::ranges::all_of(values, [&](Value x) { return fits(x); });
  }

  /// A layer is mostly kept because its results are too large, which they are until a product or a normalisation.
  bool carries_kept_value(Value node) const {
    return !node->is<op::MatMul, op::Convolution, op::Softmax, op::Normalize, op::Attention>() &&
           std::ranges::any_of(node->inputs, [&](Value x) { return wide_.contains(x); });
  }

  bool carries_huge_constant(Value node) const {
    if (const auto* constant = node->as<op::Constant>())
      return has_finite_value_above(*constant, safe_magnitude(dtype_));
    if (node->is<op::Softmax, op::Normalize, op::Attention>() ||
        is_one_of(node, {Function::Exp, Function::Sigmoid, Function::Tanh})) {
      return false;
    }
    // Clamping to a huge bound makes nothing huge.
    const bool clamps = is_one_of(node, {Function::Min, Function::Max});
    return std::ranges::any_of(node->inputs,
                               [&](Value x) { return huge_.contains(x) && !(clamps && uniform_value(x)); });
  }

  /// Whether an operand loses nothing in 16 bits, or is a weight, which a 16-bit model would round too.
  bool is_ready(Value x) const {
    if (x->dtype != DType::Float32 || narrow_.contains(x)) return true;
    if (const std::optional<double> value = uniform_value(x)) {
      return with_element(dtype_, [&]<class T>(T) { return convert<double>(convert<T>(*value)) == *value; });
    }
    while (x->is_view()) x = x->inputs[0];
    return x->stage != Stage::Call && fits(x);
  }

  Value with_narrow_operands(Rewriter& r, Value old, size_t count, DType result) const {
    std::vector<Value> inputs = r.inputs_of(old);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool narrows = i < count || (old->is<op::Attention>() && narrow_.contains(old->inputs[i]));
      if (narrows && inputs[i]->dtype == DType::Float32) inputs[i] = r.cast(inputs[i], dtype_);
    }
    return r.emit(old->op, std::move(inputs), result, old->shape);
  }

  /// The node in 16 bits, or null if it stays in float32.
  Value narrowed(Rewriter& r, Value old) const {
    const auto rounded = [&] { return r.cast(r.emit(old->op, r.inputs_of(old), old->dtype, old->shape), dtype_); };
    const auto is_narrow = [&](Value x) { return narrow_.contains(x); };
    if (old->is<op::Attention>()) {
      // Converting a whole float32 cache for one query would take longer than the attention.
      const bool reads_cache = old->dim(2) == 1 && !is_narrow(old->inputs[1]) && !is_narrow(old->inputs[2]);
      return all_fit(std::span(old->inputs).first(3)) && !reads_cache ? with_narrow_operands(r, old, 3, dtype_)
                                                                      : nullptr;
    }
    if (old->is<op::Normalize>())
      return is_narrow(old->inputs[0]) ? with_narrow_operands(r, old, 1, dtype_) : rounded();
    const bool may_narrow = old->is_view() || old->is<op::Map, op::Concat, op::Pad, op::Unfold, op::Gather, op::Scatter,
                                                      op::Reduce, op::WindowReduce, op::Softmax>();
    if (!may_narrow || grows(old) || std::ranges::none_of(old->inputs, is_narrow)) return nullptr;
    if (std::ranges::all_of(old->inputs, [&](Value x) { return is_ready(x); })) {
      return with_narrow_operands(r, old, old->inputs.size(), dtype_);
    }
    return old->is<op::Map>() ? rounded() : nullptr;
  }

  DType dtype_;
  std::span<const std::string> layers_;
  std::unordered_set<Value> too_large_, kept_;
  std::unordered_set<Value> narrow_, huge_, wide_;
};

}  // namespace

bool is_in_layers(Value node, std::span<const std::string> layers) {
  const std::string& layer = node->layer;
  return std::ranges::any_of(layers, [&](const std::string& name) {
    // PyTorch's names are parted by dots, and those that it exports to ONNX by slashes.
    return layer.starts_with(name) &&
           (layer.size() == name.size() || layer[name.size()] == '.' || layer[name.size()] == '/');
  });
}

std::unordered_set<Value> nodes_of_layers(const Graph& graph, std::span<const std::string> layers) {
  std::unordered_set<Value> found;
  for (Value node : graph.nodes()) {
    if (!is_in_layers(node, layers)) continue;
    found.insert(node);
    if (!node->is<op::Slice>()) continue;
    // A merged product has the name of only one of its layers, and the others are slices of it.
    Value merged = node->inputs[0];
    while (merged->is<op::Cast, op::Reshape>() || merged->is(Function::Add)) merged = merged->inputs[0];
    if (merged->is<op::MatMul>()) found.insert(merged);
  }
  return found;
}

bool is_float32_model(const Graph& graph) {
  const auto has_product = [&](DType dtype) {
    return has_node(graph, [&](Value node) {
      return node->is<op::MatMul, op::Convolution, op::Attention>() && node->inputs[0]->dtype == dtype;
    });
  };
  return has_product(DType::Float32) && !has_product(DType::Float16) && !has_product(DType::BFloat16);
}

Graph narrow_to_tf32(const Graph& graph, const std::unordered_set<Value>& kept) {
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (!old->is<op::MatMul, op::Convolution>() || old->inputs[0]->dtype != DType::Float32) return nullptr;
    Op op = old->op;
    (old->is<op::MatMul>() ? std::get<op::MatMul>(op).tf32 : std::get<op::Convolution>(op).tf32) = !kept.contains(old);
    return r.emit(std::move(op), r.inputs_of(old), old->dtype, old->shape);
  });
}

double safe_magnitude(DType dtype) { return dtype == DType::Float16 ? 0x1p14 : 0x1p126; }

Graph narrow_floats(const Graph& graph, DType dtype, const std::unordered_set<Value>& too_large,
                    std::span<const std::string> kept) {
  return rewrite(graph, Narrower(graph, dtype, too_large, kept));
}

}  // namespace tensorweld
