// SiLU and both forms of GELU, spelled out as a product of a tensor and a gate.
#include <array>
#include <cmath>
#include <numbers>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tensorweld {
namespace {

/// Coefficients, from the constant one up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> as_cubic(Value y, Value x, int depth = 8) {
  if (y == x) return Cubic{0, 1};
  if (const auto value = uniform_value(y)) return Cubic{*value};
  if (depth == 0) return std::nullopt;
  if (y->is<op::Cast>() && is_float(y->dtype)) return as_cubic(y->inputs[0], x, depth - 1);
  if (const auto scaled = split_factor(y)) {
    std::optional<Cubic> cubic = as_cubic(scaled->first, x, depth - 1);
    for (size_t i = 0; cubic && i < cubic->size(); ++i) (*cubic)[i] *= scaled->second;
    return cubic;
  }
  if (!y->is(Function::Add) && !y->is(Function::Mul)) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(y->inputs[0], x, depth - 1);
  const std::optional<Cubic> b = a ? as_cubic(y->inputs[1], x, depth - 1) : std::nullopt;
  if (!b) return std::nullopt;
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i) {
    if (y->is(Function::Add)) result[i] = (*a)[i] + (*b)[i];
    for (size_t j = 0; y->is(Function::Mul) && j < result.size(); ++j) {
      if ((*a)[i] == 0 || (*b)[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += (*a)[i] * (*b)[j];
    }
  }
  return result;
}

/// Whether `y` is that polynomial in `x`, but for the rounding of its constants to y's dtype.
bool is_cubic(Value y, Value x, const Cubic& expected) {
  const double tolerance = y->dtype == DType::BFloat16  ? 0x1p-7
                           : y->dtype == DType::Float16 ? 0x1p-10
                           : y->dtype == DType::Float32 ? 0x1p-22
                                                        : 0x1p-50;
  const std::optional<Cubic> found = as_cubic(y, x);
  for (size_t i = 0; found && i < expected.size(); ++i) {
    if (!(std::abs((*found)[i] - expected[i]) <= tolerance * expected[i])) return false;
  }
  return found.has_value();
}

/// The function of `x` that `factor * x * gate` is.
std::optional<Function> activation_of(Value x, Value gate, double factor) {
  if (factor == 1 && gate->is(Function::Sigmoid) && gate->inputs[0] == x) return Function::Silu;
  if (factor != 0.5 || !gate->is(Function::Add)) return std::nullopt;
  const size_t side = uniform_value(gate->inputs[0]) == 1 ? 1 : 0;
  if (uniform_value(gate->inputs[1 - side]) != 1) return std::nullopt;
  Value curve = gate->inputs[side];
  const double slope = std::sqrt(2 / std::numbers::pi);
  if (curve->is(Function::Erf) && is_cubic(curve->inputs[0], x, {0, 1 / std::numbers::sqrt2})) return Function::Gelu;
  if (curve->is(Function::Tanh) && is_cubic(curve->inputs[0], x, {0, slope, 0, slope * 0.044715})) {
    return Function::GeluTanh;
  }
  return std::nullopt;
}

/// `x` as it is, and then without its constant factor if it has one.
std::vector<std::pair<Value, double>> readings(Value x) {
  std::vector<std::pair<Value, double>> all = {{x, 1}};
  if (const auto scaled = split_factor(x)) all.push_back(*scaled);
  return all;
}

Value find_activation(Rewriter& r, Value old) {
  if (!is_float(old->dtype)) return nullptr;
  const auto [product, outer] = readings(old).back();
  for (size_t side = 0; product->is(Function::Mul) && side < 2; ++side) {
    const auto [gate, inner] = readings(product->inputs[side]).back();
    for (const auto& [x, own] : readings(product->inputs[1 - side])) {
      if (const auto function = activation_of(x, gate, outer * inner * own)) return r.map(*function, {r[x]});
    }
  }
  return nullptr;
}

}  // namespace

Graph recognize_activations(const Graph& graph) { return rewrite(graph, find_activation); }

}  // namespace tensorweld
