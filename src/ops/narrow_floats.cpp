#include "ops/narrow_floats.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/formula.h"

namespace tensorweld::ops {
namespace {

using Specials = FloatFormat::Specials;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr FloatFormat kPowersOfTwo{8, 0, 127, Specials::NanIsLargest};

/// A format's layout. A field is the stored exponent.
struct Layout : FloatFormat {
  Layout(Builder& builder, const FloatFormat& format) : FloatFormat(format), b(builder) {}

  Formula integer(int64_t value) const { return {b, b.size_value(value)}; }

  /// The value of the leading bit of the numbers that have `field`. A table is exact, where `pow` need not be.
  Formula unit(Value field) const {
    std::vector<double> table;
    for (int i = 0; i < fields; ++i) table.push_back(std::ldexp(1.0, std::max(i, least_field) - bias));
    const auto bytes = std::as_bytes(std::span(table));
    Value units = b.cast(b.constant(DType::Float64, {fields}, {bytes.begin(), bytes.end()}), real);
    return {b, b.gather(units, 0, {field}, OutOfRange::Clamp)};
  }

  /// The field of a normal number, or else the least normal one's.
  Formula field_of(const Formula& magnitude) const {
    const auto clamped = [&](const Formula& field) { return field.at_least(least_field).at_most(fields - 1); };
    const Formula estimate = (magnitude.apply(Function::Log) / std::numbers::ln2).apply(Function::Round);
    const Formula nearest = clamped(estimate + bias).to(DType::Int64);
    return clamped(nearest - magnitude.below(unit(nearest)).to(DType::Int64));
  }

  Builder& b;
  int fields = 1 << exponent_bits;
  int least_field = mantissa_bits == 0 ? 0 : 1;
  int64_t steps = int64_t{1} << mantissa_bits;
  /// The bits below the sign.
  int64_t mask = INT64_MAX >> (63 - exponent_bits - mantissa_bits);
  DType real = exponent_bits < 8 ? DType::Float32 : DType::Float64;
};

double largest(const FloatFormat& format) {
  const int field = (1 << format.exponent_bits) - (format.specials == Specials::Ieee ? 2 : 1);
  const int missing = format.specials == Specials::NanIsLargest ? 2 : 1;
  return std::ldexp(2 - std::ldexp(missing, -format.mantissa_bits), field - format.bias);
}

}  // namespace

Value decode_float(Builder& b, Value bits, const FloatFormat& format) {
  const Layout layout(b, format);
  const Formula all = Formula(b, bits).to(DType::Int64);
  const Formula code = all & layout.integer(layout.mask);
  const Formula field = code / layout.integer(layout.steps), mantissa = code & layout.integer(layout.steps - 1);
  const Formula negative = ~(all & layout.integer(format.mantissa_bits == 0 ? 0 : ~layout.mask)).equals(0);
  const Formula leading = (~field.below(layout.least_field)).to(layout.real);
  Formula value = (leading + mantissa.to(layout.real) / static_cast<double>(layout.steps)) * layout.unit(field);
  if (format.specials == Specials::Ieee) {
    value = value.where(field.below(layout.fields - 1), kInfinity);
    value = value.where(field.below(layout.fields - 1) | mantissa.equals(0), kNan);
  }
  if (format.specials == Specials::NanIsLargest) value = value.where(code.below(layout.integer(layout.mask)), kNan);
  if (format.specials == Specials::NanIsNegativeZero) value = value.where(~negative | code.above(0), kNan);
  return (-value).where(negative, value).to(format.exponent_bits > 8 ? DType::Float64 : DType::Float32);
}

Value encode_float(Builder& b, Value x, const FloatFormat& format) {
  const Layout layout(b, format);
  const Formula value = Formula(b, x).to(layout.real), magnitude = value.apply(Function::Abs);
  const Formula field = layout.field_of(magnitude);
  const int64_t infinity = layout.mask - (layout.steps - 1);
  // The leading bit adds one to the field.
  Formula code = (field - 1) * layout.integer(layout.steps) +
                 (magnitude / layout.unit(field) * static_cast<double>(layout.steps)).to(DType::Int64);
  code = code.where(magnitude.below(kInfinity), layout.integer(infinity));
  const bool has_negative_zero = format.specials != Specials::NanIsNegativeZero;
  const Formula negative = value.below(0) | Formula(b, b.div(b.scalar(has_negative_zero, layout.real), value)).below(0);
  code = (code | layout.integer(~layout.mask)).where(negative, code);
  const int64_t nan = format.specials == Specials::Ieee ? infinity + layout.steps / 2
                      : has_negative_zero               ? layout.mask
                                                        : ~layout.mask;
  return code.where(~value.is_nan(), layout.integer(nan));
}

Value round_to_format(Builder& b, Value x, const FloatFormat& format, bool saturate) {
  if (format == kFloat8 && saturate) return Formula(b, x).to(DType::Float8).to(DType::Float32);
  if (format == kPowersOfTwo) return round_to_power_of_two(b, x, Rounding::Up, saturate);
  const Layout layout(b, format);
  const Formula value(b, x);
  const Formula step = layout.unit(layout.field_of(value.apply(Function::Abs))) / static_cast<double>(layout.steps);
  const Formula rounded = (value / step).apply(Function::Round) * step;
  const Formula clamped = rounded.at_least(-largest(format)).at_most(largest(format));
  if (format.specials == Specials::None) return clamped.where(~value.is_nan(), 0);
  if (saturate) return clamped;
  return rounded.where(rounded.equals(clamped), value * (format.specials == Specials::Ieee ? kInfinity : kNan));
}

Value round_to_power_of_two(Builder& b, Value x, Rounding rounding, bool saturate) {
  const Layout layout(b, kPowersOfTwo);
  const Formula magnitude = Formula(b, x).to(layout.real).apply(Function::Abs);
  Formula power = layout.unit(layout.field_of(magnitude));
  if (rounding == Rounding::Up) power = (power * 2).where(magnitude.above(power), power);
  if (rounding == Rounding::Nearest) power = power.where(magnitude.below(power * 1.5), power * 2);
  const Formula is_kept = saturate ? ~magnitude.is_nan() : magnitude.above(0) & ~power.above(0x1p127);
  return power.at_most(0x1p127).where(is_kept, kNan).to(DType::Float32);
}

}  // namespace tensorweld::ops
