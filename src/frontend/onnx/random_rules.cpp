// A draw is a hash of the number of the call, the node, the iterations of the loops around it, and the element's place.
#include <bit>
#include <numbers>

#include "frontend/onnx/rules.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::from_onnx {
namespace {

/// One step of SplitMix64 from `state`, advanced by `steps`.
Formula hashed(Builder& b, const Formula& state, Value steps) {
  const auto word = [&](uint64_t value) { return b.scalar(static_cast<int64_t>(value), DType::UInt64); };
  const auto folded = [&](const Formula& x, int shift) {
    return x.apply(Function::Xor, x / word(uint64_t{1} << shift));
  };
  const Formula x = state + (Formula(b, steps).to(DType::UInt64) + 1) * word(0x9e3779b97f4a7c15);
  return folded(folded(folded(x, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

/// 64 random bits for each element.
Formula random_bits(const Call& c, const Shape& shape) {
  Builder& b = c.b;
  const Translator::Draw draw = c.translator.draw();
  Value seed = c.has("seed") ? b.size_value(std::bit_cast<int32_t>(static_cast<float>(c.real("seed")))) : draw.seed;
  Formula state = Formula(b, seed).to(DType::UInt64);
  for (Value counter : draw.counters) state = hashed(b, state, counter);
  return hashed(b, state, b.reshape(b.iota(element_count(shape)), shape));
}

/// At least 0 and below 1, from the `half`th half of the bits.
Formula unit_interval(const Formula& bits, int half) {
  return ((half == 0 ? bits : bits / 0x1p32) & 0xffffff).to(DType::Float32) * 0x1p-24;
}

Shape shape_of_draws(const Call& c) {
  if (!c.operands.empty()) return c[0]->shape;
  const Integers sizes = c.integers("shape");
  return {sizes.begin(), sizes.end()};
}

Operand typed(const Call& c, Value x) {
  return convert(c.b, x, c.type("dtype", c.operands.empty() ? ElementType::Float : c.operand(0).type()));
}

Results uniform(const Call& c) {
  const double low = c.real("low", 0);
  return typed(c, unit_interval(random_bits(c, shape_of_draws(c)), 0) * (c.real("high", 1) - low) + low);
}

/// By Box and Muller's transform.
Results normal(const Call& c) {
  const Formula bits = random_bits(c, shape_of_draws(c));
  const Formula radius = ((-unit_interval(bits, 0) + 1).apply(Function::Log) * -2).apply(Function::Sqrt);
  const Formula standard = radius * (unit_interval(bits, 1) * (2 * std::numbers::pi)).apply(Function::Cos);
  return typed(c, standard * c.real("scale", 1) + c.real("mean", 0));
}

Results bernoulli(const Call& c) {
  return typed(c, unit_interval(random_bits(c, c[0]->shape), 0).below(c.formula(0).to(DType::Float32)));
}

/// The largest logit, after Gumbel's noise is added, is a sample of their softmax.
Results multinomial(const Call& c) {
  const Formula logits = Formula(c.b, ops::insert_axis(c.b, c.with_rank(0, 2), 1)).to(DType::Float32);
  const Formula unit = unit_interval(random_bits(c, {logits->dim(0), c.count("sample_size", 1), logits->dim(2)}), 0);
  const Formula noise = -(-unit.at_least(0x1p-25).apply(Function::Log)).apply(Function::Log);
  Value chosen = ops::remove_axes(c.b, ops::arg_extreme(c.b, Reduction::Max, logits + noise, 2), {2});
  return convert(c.b, chosen, c.type("dtype", ElementType::Int32));
}

}  // namespace

Rules random_rules() {
  return {{"RandomUniform", uniform},   {"RandomUniformLike", uniform}, {"RandomNormal", normal},
          {"RandomNormalLike", normal}, {"Bernoulli", bernoulli},       {"Multinomial", multinomial}};
}

}  // namespace tensorweld::from_onnx
