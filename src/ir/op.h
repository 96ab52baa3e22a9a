// The operations of the IR. Each struct holds an operation's attributes; its comment gives its operands.
//
// Tensors are values with a dtype and a shape, and have no strides. Nothing broadcasts or promotes implicitly. A back
// end may keep a 16-bit float result in float32, except the result of a Cast.
#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "ir/function.h"
#include "ir/size.h"

namespace tensorweld {

enum class Reduction : uint8_t { Sum, Product, Min, Max };

/// What an index outside its axis does. Negative indices are outside.
enum class OutOfRange : uint8_t { Error, Clamp };

/// A window that slides over the spatial axes of [batch, spatial..., channels]. One entry for each spatial axis.
struct Window {
  std::vector<int64_t> size, stride, dilation;
  Shape pad_before, pad_after;
  bool operator==(const Window&) const = default;
};

namespace op {

// Sources

/// The graph's `index`th input.
struct Input {
  int index;
  bool operator==(const Input&) const = default;
};
/// The graph's `index`th weight. No pass reads its values.
struct Weight {
  int index;
  bool operator==(const Weight&) const = default;
};
/// Row-major values. A tensor filled with one value is a Broadcast of a constant of rank 0.
struct Constant {
  std::vector<std::byte> bytes;
  bool operator==(const Constant&) const = default;
};
/// 0, 1, 2, ... as int64, of rank 1.
struct Iota {
  bool operator==(const Iota&) const = default;
};
/// A symbolic size as an int64 of rank 0.
struct SizeValue {
  Size size;
  bool operator==(const SizeValue&) const = default;
};

// Element-wise

/// (x...), all of the result's shape.
struct Map {
  Function function;
  bool operator==(const Map&) const = default;
};
/// (x)
struct Cast {
  bool operator==(const Cast&) const = default;
};

// Views: index arithmetic on one operand

/// (x), in row-major order.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};
/// (x). The result's axis `i` is x's axis `order[i]`.
struct Transpose {
  std::vector<int> order;
  bool operator==(const Transpose&) const = default;
};
/// (x), whose shape is aligned to the right, and whose axes of size 1 stretch.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};
/// (x). The result at `i` along `axis` is x at `start + step * i`; the step may be negative.
struct Slice {
  int axis;
  Size start;
  int64_t step;
  bool operator==(const Slice&) const = default;
};

// Data movement

/// (x...)
struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};
/// (x, fill of rank 0). x's element `i` along `axis` lands at `before + spacing * i`, with `before >= 0`.
struct Pad {
  int axis;
  Size before;
  int64_t spacing;
  bool operator==(const Pad&) const = default;
};
/// (x [N, spatial..., C], fill of rank 0) -> [N, positions..., window..., C]
struct Unfold {
  Window window;
  bool operator==(const Unfold&) const = default;
};
/// (x, indices...). The `k` integer indices share one shape S and select along the axes `axis` to `axis + k - 1`,
/// which S replaces in the result.
struct Gather {
  int axis;
  OutOfRange out_of_range;
  bool operator==(const Gather&) const = default;
};
/// (x, updates, indices...). x, with what the like Gather would read replaced by `updates` or combined with it.
struct Scatter {
  int axis;
  OutOfRange out_of_range;
  std::optional<Reduction> combine;
  bool operator==(const Scatter&) const = default;
};

// Contractions. All accumulate in the compute type.

/// (x). The sorted `axes` stay, with size 1. Min and Max propagate NaN; on bool they are "all" and "any".
struct Reduce {
  Reduction reduction;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};
/// (a [batch..., M, K], b [batch..., K, N] or [K, N]) -> [batch..., M, N], of a's dtype or of its compute type.
struct MatMul {
  bool operator==(const MatMul&) const = default;
};
/// (x [N, spatial..., C], filter [O, window..., C / groups]) -> [N, positions..., O]
struct Convolution {
  Window window;
  int64_t groups;
  bool operator==(const Convolution&) const = default;
};
/// (x [N, spatial..., C]) -> [N, positions..., C]. Padding holds the reduction's identity.
struct WindowReduce {
  Reduction reduction;
  Window window;
  bool operator==(const WindowReduce&) const = default;
};

// Composites: ops/composites.h expands each into the above.

/// (x)
struct Softmax {
  int axis;
  bool operator==(const Softmax&) const = default;
};
/// (x [..., C], scale [C], bias [C]), over the last axis: layer normalisation if `centred`, else RMS normalisation.
/// The scale and the bias have x's compute type.
struct Normalize {
  double epsilon;
  bool centred;
  bool operator==(const Normalize&) const = default;
};
/// (x [..., C]) -> [..., 2] in the compute type: the mean (0 unless `centred`) and the factor by which Normalize
/// scales the distance from it.
struct Moments {
  double epsilon;
  bool centred;
  bool operator==(const Moments&) const = default;
};
/// (q [B, H, L, D], k [B, G, S, D], v [B, G, S, E], optional mask [B, H, L, S]) -> [B, H, L, E]
///
/// Head `h` uses the keys of `h / (H / G)`. A bool mask is true where a key is visible, and a float mask is added to
/// the scores. `causal` hides key `j` from query `i` where `j > i`. A query that sees no key gives zeros.
struct Attention {
  double scale;
  bool causal;
  bool operator==(const Attention&) const = default;
};

}  // namespace op

using Op = std::variant<op::Input, op::Weight, op::Constant, op::Iota, op::SizeValue, op::Map, op::Cast, op::Reshape,
                        op::Transpose, op::Broadcast, op::Slice, op::Concat, op::Pad, op::Unfold, op::Gather,
                        op::Scatter, op::Reduce, op::MatMul, op::Convolution, op::WindowReduce, op::Softmax,
                        op::Normalize, op::Moments, op::Attention>;

}  // namespace tensorweld
