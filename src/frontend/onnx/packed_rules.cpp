// DequantizePacked: the block formats of GGUF files, apart from those that index large codebooks.
#include <algorithm>

#include "frontend/onnx/rules.h"
#include "ops/movement.h"
#include "ops/quantization.h"

namespace tensorweld::from_onnx {
namespace {

/// Fields of all blocks at once. Each is a matrix with a row for each block, of int32 or float32.
class Blocks {
 public:
  Blocks(Builder& b, Value bytes) : b_(b), bytes_(bytes) {}

  Formula bytes(int offset, int count) const {
    return Formula(b_, b_.slice(bytes_, 1, offset, count)).to(DType::Int32);
  }
  Formula signed_bytes(int offset, int count) const { return bytes(offset, count).to(DType::Int8).to(DType::Int32); }
  Formula real(int offset, int width, ElementType type) const {
    return {b_, ops::decode_float(b_, ops::join_digits(b_, bytes(offset, width), 256, width), *float_format(type))};
  }
  Formula half(int offset) const { return real(offset, 2, ElementType::Float16); }

  /// Each run of `run` bytes gives the lowest `bits` bits of all its bytes, then the next, and so on.
  Formula codes(int offset, int count, int bits, int run) const {
    const Formula shift =
        Formula(b_, b_.scalar(int64_t{1} << bits, DType::Int32)).apply(Function::Pow, planes(8 / bits));
    return flat((runs(offset, count, run) / shift) & ((1 << bits) - 1));
  }
  /// The digits in base 3 of bytes that are fractions of 256, the highest first.
  Formula trits(int offset, int count, int digits) const {
    const Formula shift = Formula(b_, b_.scalar(int64_t{3}, DType::Int32)).apply(Function::Pow, planes(digits));
    return flat(((runs(offset, count, count) * shift) & 255) * 3 / 256);
  }
  Formula joined(std::vector<Value> parts) const { return {b_, b_.concat(std::move(parts), 1)}; }

  /// Each scale for its share of `levels`.
  Formula scaled(const Formula& scales, const Formula& levels) const {
    return spread(scales, levels) * levels.to(DType::Float32);
  }
  Formula spread(const Formula& scales, const Formula& like) const {
    return {b_, ops::repeat_elements(b_, scales, 1, floor_div(like->dim(1), scales->dim(1)))};
  }
  Formula nonlinear(const Formula& codes) const {
    Value levels = tensor_of(b_, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
    return {b_, b_.gather(levels, 0, {codes}, OutOfRange::Clamp)};
  }
  Formula decoded(const Formula& codes, ElementType type) const {
    return {b_, ops::decode_float(b_, codes, *float_format(type))};
  }

 private:
  Formula runs(int offset, int count, int run) const {
    return {b_, ops::reshape_axes(b_, bytes(offset, count), 1, 2, {count / run, 1, run})};
  }
  Value planes(int count) const { return ops::insert_axis(b_, b_.cast(b_.iota(count), DType::Int32), 1); }
  Formula flat(Value x) const { return {b_, ops::reshape_axes(b_, x, 1, 4, {x->dim(1) * x->dim(2) * x->dim(3)})}; }

  Builder& b_;
  Value bytes_;
};

Formula five_bits(const Blocks& x, int offset) {
  return x.codes(offset, 4, 1, 1) * 16 + x.codes(offset + 4, 16, 4, 16);
}

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for every 32 levels.
Formula affine_k(const Blocks& x, const Formula& levels) {
  const auto six_bits = [&](int offset, const Formula& low) {
    return x.joined({x.bytes(offset, 4) & 63, x.bytes(offset, 4) / 64 * 16 + low});
  };
  return x.scaled(x.scaled(x.half(0), six_bits(4, x.bytes(12, 4) & 15)), levels) -
         x.spread(x.scaled(x.half(2), six_bits(8, x.bytes(12, 4) / 16)), levels);
}

struct Format {
  std::string_view name;
  int elements, bytes;
  Formula (*decode)(const Blocks&);
};

using X = const Blocks&;
constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](X x) { return x.scaled(x.half(0), x.codes(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](X x) { return x.scaled(x.half(0), x.codes(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](X x) { return x.scaled(x.half(0), x.codes(2, 16, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](X x) { return x.scaled(x.half(0), x.codes(4, 16, 4, 16)) + x.half(2); }},
    {"gguf:q5_0", 32, 22, [](X x) { return x.scaled(x.half(0), five_bits(x, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](X x) { return x.scaled(x.half(0), five_bits(x, 4)) + x.half(2); }},
    {"gguf:q8_0", 32, 34, [](X x) { return x.scaled(x.half(0), x.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](X x) { return x.scaled(x.half(0), x.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84,
     [](X x) {
       const Formula levels = x.codes(16, 64, 2, 32);
       return x.scaled(x.scaled(x.half(80), x.bytes(0, 16) & 15), levels) -
              x.spread(x.scaled(x.half(82), x.bytes(0, 16) / 16), levels);
     }},
    {"gguf:q3_k", 256, 110,
     [](X x) {
       return x.scaled(x.scaled(x.half(108), x.codes(104, 4, 2, 4) * 16 + x.codes(96, 8, 4, 8) - 32),
                       x.codes(0, 32, 1, 32) * 4 + x.codes(32, 64, 2, 32) - 4);
     }},
    {"gguf:q4_k", 256, 144, [](X x) { return affine_k(x, x.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, [](X x) { return affine_k(x, x.codes(16, 32, 1, 32) * 16 + x.codes(48, 128, 4, 32)); }},
    {"gguf:q6_k", 256, 210,
     [](X x) {
       return x.scaled(x.scaled(x.half(208), x.signed_bytes(192, 16)),
                       x.codes(128, 64, 2, 32) * 16 + x.codes(0, 128, 4, 64) - 32);
     }},
    {"gguf:q8_k", 256, 292, [](X x) { return x.scaled(x.real(0, 4, ElementType::Float), x.signed_bytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18, [](X x) { return x.scaled(x.half(0), x.nonlinear(x.codes(2, 16, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136,
     [](X x) {
       return x.scaled(x.scaled(x.half(0), x.codes(2, 2, 2, 1) * 16 + x.codes(4, 4, 4, 1) - 32),
                       x.nonlinear(x.codes(8, 128, 4, 16)));
     }},
    {"gguf:tq1_0", 256, 54,
     [](X x) {
       return x.scaled(x.half(52), x.joined({x.trits(0, 32, 5), x.trits(32, 16, 5), x.trits(48, 4, 4)}) - 1);
     }},
    {"gguf:tq2_0", 256, 66, [](X x) { return x.scaled(x.half(64), x.codes(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](X x) {
       // Here the largest exponent is a number too.
       const Formula exponent = x.bytes(0, 1), levels = x.decoded(x.codes(1, 16, 4, 16), ElementType::Float4E2M1);
       return x.scaled(x.decoded(exponent.at_most(254), ElementType::Float8E8M0),
                       levels.where(exponent.below(255), levels * 2));
     }},
    {"gguf:nvfp4", 64, 36,
     [](X x) {
       const Formula code = x.bytes(0, 4);
       const Formula scale =
           x.decoded(code & 127, ElementType::Float8E4M3FN).where(code.below(255), 480).where(~code.equals(127), 0);
       return x.scaled(scale, x.decoded(x.codes(4, 32, 4, 8), ElementType::Float4E2M1));
     }},
};

Results dequantize_packed(const Call& c) {
  const std::string name = c.text("format");
  const auto* format = std::ranges::find(kFormats, name, &Format::name);
  if (format == std::end(kFormats)) throw UserError("the format '{}' is not supported", name);
  const Integers sizes = c.integers("shape");
  const Shape shape(sizes.begin(), sizes.end());
  Value bytes = c.constraints.reshape(c[0], {floor_div(element_count(shape), format->elements), format->bytes});
  return convert(c.b, c.b.reshape(format->decode({c.b, bytes}), shape), c.type("output_dtype", ElementType::Float));
}

}  // namespace

Rules packed_rules() { return {{"DequantizePacked", dequantize_packed}}; }

}  // namespace tensorweld::from_onnx
