// The operations of the IR. Each struct holds an operation's attributes; its comment gives its operands.
//
// Tensors are values with a dtype and a shape, and have no strides. Nothing broadcasts or promotes implicitly. A back
// end may keep a 16-bit float result in float32, except the result of a Cast.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/function.h"
#include "ir/signature.h"

namespace tensorweld {

class Graph;
/// A branch or a loop's body. It has no weights and no updates, and knows the named sizes of the graph around it.
using Subgraph = std::shared_ptr<const Graph>;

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
/// (a [batch..., M, K], b [batch..., K, N] or [K, N]) -> [batch..., M, N], of a's dtype or of its sum type.
struct MatMul {
  bool tf32 = false;  ///< Whether a back end may round float32 operands to TF32.
  bool operator==(const MatMul&) const = default;
};
/// (x [N, spatial..., C], filter [O, window..., C / groups]) -> [N, positions..., O], with a dtype as for MatMul.
struct Convolution {
  Window window;
  int64_t groups;
  bool tf32 = false;
  bool operator==(const Convolution&) const = default;
};
/// (x [N, spatial..., C]) -> [N, positions..., C]. Padding holds the reduction's identity.
struct WindowReduce {
  Reduction reduction;
  Window window;
  bool operator==(const WindowReduce&) const = default;
};

// Operations in which order matters

/// (x). The running reduction along `axis`, which includes each element itself. It accumulates in the compute type.
struct Scan {
  Reduction reduction;
  int axis;
  bool operator==(const Scan&) const = default;
};
/// (x) -> int64. The positions along `axis` of x's elements in stable sorted order, in which NaN is the largest value.
/// The result may be shorter along `axis`, and then has only the first.
struct Sort {
  int axis;
  bool descending;
  bool operator==(const Sort&) const = default;
};
/// (boxes [R, N, 4] float32, labels [R, N] int32, threshold [] float32) -> [R, K] int64
///
/// Goes through each row's boxes (x0, y0, x1, y1) in order, and keeps one unless its label is negative or its
/// intersection over union with a kept box of its label is above the threshold. Gives the positions of the first K that
/// it keeps, and -1 after the last.
struct Suppress {
  bool operator==(const Suppress&) const = default;
};

// Control. A graph is cut into segments at these (passes/segments.h), so no back end meets them.
// A named size that first appears in one of them is known from there on.

/// (x, int64 of rank 0) -> x. The named `size` takes x's value, which is an error outside its range.
struct ReadSize {
  Size size;
  bool operator==(const ReadSize&) const = default;
};
/// (). An error where `holds` is 0.
struct Require {
  Size holds;
  std::string message;
  bool operator==(const Require&) const = default;
};
/// (condition, the inputs of `then`..., those of `otherwise`...) -> the outputs of the one that the condition chooses
struct If {
  Subgraph then, otherwise;
  std::vector<Port> results;
  bool operator==(const If&) const = default;
};
/// (condition, carried..., others...) -> (carried..., stacked...)
///
/// Runs `body`: (index, carried..., others...) -> (condition, carried..., stacked...) while the condition holds, and at
/// most `limit` times. A carried value whose shape changes has named sizes in the body's input, and the same in its
/// result. A stacked result has a new first axis, with an element for each iteration.
struct While {
  Subgraph body;
  int carried;
  std::optional<Size> limit;
  std::vector<Port> results;
  bool operator==(const While&) const = default;
};

// Several results

/// (x...) -> what a user's CUDA kernel writes. It takes pointers to the operands and the results, then the scalars.
struct Custom {
  std::string kernel;  ///< The name of a `__global__` function of `source`.
  std::string source;
  std::array<Size, 3> grid;
  int threads;
  int shared_bytes;
  std::vector<std::variant<Size, double>> scalars;
  std::vector<Port> results;
  bool operator==(const Custom&) const = default;
};
/// (an If, While or Custom) -> one of its `results`. Those nodes, and Require, have no value: they pass for a bool of
/// rank 0.
struct Result {
  int index;
  bool operator==(const Result&) const = default;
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
                        op::Normalize, op::Moments, op::Attention, op::Scan, op::Sort, op::Suppress, op::ReadSize,
                        op::Require, op::If, op::While, op::Custom, op::Result>;

}  // namespace tensorweld
