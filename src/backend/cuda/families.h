// Which family of kernels computes an operation.
#pragma once

#include "ir/graph.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// Each part of a Concat is a branch and an argument of the kernel that reads it. One of this many is stored.
constexpr size_t kMostConcatParts = 64;

enum class Family : uint8_t {
  Elementwise,
  Reduce,
  Scatter,
  Matmul,
  Matvec,
  PlainMatmul,
  Attention,
  PlainAttention,
  DecodeAttention,
  Solo
};

/// Whether it is of the family whose kernels take in nothing but what is cheap before them.
inline bool is_solo(const Node& node) { return node.is<op::Scan, op::Sort, op::Suppress, op::Custom, op::Result>(); }

/// A MatMul as [batch, rows, depth] by [batch, depth, columns]. With shared weights, the batch counts among the rows.
struct MatmulShape {
  Size batch, rows, depth, columns;

  explicit MatmulShape(const Node& matmul);
  int64_t typical_products() const { return (batch * rows * depth * columns).typical(); }
};

/// Weights of which several matrices lie side by side, or two take turns column by column, as merging leaves them.
struct MergedColumns {
  std::vector<Value> parts;  ///< Each has the depth and its columns as its first axes.
  bool alternate;
};
std::optional<MergedColumns> merged_columns(Value weights);

/// Whether a matmul's weights are an input, in which each column is an aligned line, as in a linear layer.
bool has_lines_in_input(const Node& matmul);
/// Each is an argument of the kernel that reads them as one.
constexpr size_t kMostMergedInputs = 4;

/// The rows and the columns of a plain matmul's smallest tile.
constexpr int kPlainTile = 64;

inline bool allows_tf32(const Node& matmul) { return matmul.as<op::MatMul>()->tf32; }

bool gains_from_tensor_cores(const Node& matmul, const Target& target);
Family matmul_family(const Node& matmul, const Target& target);
/// Of plain_attention.cuh, with `queries` queries a block.
int plain_attention_shared_bytes(const Node& attention, int queries);
/// Nothing if no kernel takes it, and it must be expanded.
std::optional<Family> attention_family(const Node& attention, const Target& target);

/// How many elements a Reduce combines into each one.
Size reduced_extent(const Node& reduce);
constexpr int64_t kLongestUnrolled = 49;
/// Whether a Reduce is short enough to be unrolled inside the kernel that needs it.
bool is_unrolled(const Node& reduce);

/// The Unfold of which each element of `x` takes a whole window to compute, as a depthwise convolution's does, or null.
Value window_behind(Value x, int depth = 8);

/// The widest vector, of at most `widest` elements, that divides `count`.
int vector_width(const Size& count, int widest);

}  // namespace tensorweld::cuda
