#include <numbers>

#include "frontend/onnx/rules.h"
#include "ops/algebra.h"
#include "ops/movement.h"

namespace tensorweld::from_onnx {
namespace {

/// `first - second * cos(t) + third * cos(2 t)` over one turn.
Results cosine_window(const Call& c, double first, double second, double third) {
  const Size size = c.sizes(0).at(0);
  const Formula angle = Formula(c.b, c.b.iota(size)).to(DType::Float64) * (2 * std::numbers::pi) /
                        ops::size_as(c.b, c.flag("periodic", true) ? size : size - 1, DType::Float64);
  const Formula window = angle.apply(Function::Cos) * -second + (angle * 2).apply(Function::Cos) * third + first;
  return convert(c.b, window, c.type("output_datatype", ElementType::Float));
}

Results hamming_window(const Call& c) {
  return c.opset < 29 ? cosine_window(c, 25.0 / 46, 21.0 / 46, 0)
                      : cosine_window(c, c.real("alpha", 0.54), c.real("beta", 0.46), 0);
}

Results dft(const Call& c) {
  Value x = c.with_ranks(0, 2);
  const int64_t given = c.optional(2) != nullptr ? c.known_integers(2).at(0) : c.integer("axis", c.opset < 20 ? 1 : -2);
  const int axis = ops::axis_index(ops::axis_index(given, x->rank()), x->rank() - 1);
  const bool inverse = c.flag("inverse"), one_sided = c.flag("onesided");
  const Size length = c.optional(1) != nullptr ? c.sizes(1, 1).at(0)
                      : inverse && one_sided   ? (x->dim(axis) - 1) * 2
                                               : x->dim(axis);
  return ops::move_axis(c.b, ops::fourier_transform(c.b, ops::move_axis(c.b, x, axis, -2), length, inverse, one_sided),
                        -2, axis);
}

Results stft(const Call& c) {
  Value x = c[0]->rank() == 2 ? ops::insert_axis(c.b, c[0], 2) : c.with_rank(0, 3);
  const Size step = c.sizes(1, 1).at(0);
  const Size length = c.optional(3) != nullptr   ? c.sizes(3, 1).at(0)
                      : c.optional(2) != nullptr ? c[2]->dim(0)
                                                 : x->dim(1);
  const Shape table = {floor_div(x->dim(1) - length, step) + 1, length};
  Value index = Formula(c.b, ops::positions(c.b, table, 0)) * c.b.size_value(step) + ops::positions(c.b, table, 1);
  Value frames = c.b.gather(c.b.cast(x, DType::Float64), 1, {index}, OutOfRange::Clamp);
  if (c.optional(2) != nullptr)
    frames =
        c.b.mul(frames, ops::insert_axis(c.b, c.constraints.conform(c.b.cast(c[2], DType::Float64), 0, length), 1));
  return c.b.cast(ops::fourier_transform(c.b, frames, length, /*inverse=*/false, c.flag("onesided", true)), x->dtype);
}

Results mel_weight_matrix(const Call& c) {
  const Size bands = c.sizes(0).at(0), length = c.sizes(1).at(0);
  const auto real = [&](size_t index) { return Formula(c.b, c.scalar(index)).to(DType::Float64); };
  const Formula low = (real(3) / 700).apply(Function::Log1p), high = (real(4) / 700).apply(Function::Log1p);
  const auto edge = [&](int offset) {
    const Formula mel =
        (Formula(c.b, c.b.iota(bands)) + offset).to(DType::Float64) * ((high - low) / (real(0) + 2)) + low;
    return (mel.apply(Function::Expm1) * 700 * (real(1) + 1) / real(2)).apply(Function::Floor);
  };
  const Formula bin = Formula(c.b, ops::insert_axis(c.b, c.b.iota(floor_div(length, 2) + 1), 1)).to(DType::Float64);
  const Formula rising = (bin - edge(0)) / (edge(1) - edge(0)), falling = (edge(2) - bin) / (edge(2) - edge(1));
  const Formula slopes = rising.where(bin.below(edge(1)), falling).at_least(0).where(~bin.equals(edge(1)), 1);
  return convert(c.b, slopes, c.type("output_datatype", ElementType::Float));
}

}  // namespace

Rules signal_rules() {
  return {
      {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"HammingWindow", hamming_window},
      {"DFT", dft},
      {"STFT", stft},
      {"MelWeightMatrix", mel_weight_matrix},
  };
}

}  // namespace tensorweld::from_onnx
