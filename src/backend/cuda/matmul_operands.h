// How a tensor-core matmul's operands reach its kernel. A depth in `units` is counted in two bytes.
#pragma once

#include "backend/cuda/kernel_writer.h"
#include "backend/cuda/matmul_tiling.h"

namespace tensorweld::cuda {

inline int64_t units_of(int64_t elements, DType dtype) { return (elements * byte_size(dtype) + 1) / 2; }
inline int64_t elements_of(int64_t units, DType dtype) { return units * 2 / byte_size(dtype); }

/// How the copy engine brings an input: a matrix, a convolution's windows, or several of those side by side.
class StagedInput {
 public:
  static std::optional<StagedInput> of(PlanBuilder& plan, Value input, const MatmulShape& shape);

  bool is_one_matrix() const { return parts_.size() == 1 && !parts_[0].map.window; }
  /// Adds prefetch_input() and copy_input(batch, row, k, address, barrier), for copies of `rows` rows of a chunk.
  void describe(Problem& problem, KernelWriter& kernel, int rows, int chunk) const;

  struct Part {
    TensorMap map;
    int64_t units;
    /// For windows: the result's width and height, and the window's width and dilation along x and y.
    Size width = 1, height = 1;
    int64_t taps_in_line = 1;
    std::array<int64_t, 2> dilation = {1, 1};
  };

 private:
  std::vector<Part> parts_;
};

/// A right operand that changes with each call, as the copy engine brings it.
class StagedWeights {
 public:
  /// It adds a step if the operand does not lie as the copy engine needs it.
  StagedWeights(PlanBuilder& plan, const Group& group);

  WeightSource source() const { return source_; }
  bool is_early() const { return is_early_; }
  /// See MatmulProblem.
  int64_t tiles_divide() const;
  /// Adds weight_map() and what products.cuh needs beside it.
  void describe(Problem& problem, KernelWriter& kernel, int run) const;

 private:
  bool take(PlanBuilder& plan, Value value, const Shape& shape);

  WeightSource source_ = WeightSource::ByColumn;
  std::vector<TensorMap> maps_;  ///< One for each matrix. By column, it is of [batch and column, depth].
  bool alternates_ = false;
  int64_t columns_;
  bool is_early_ = true;
};

std::optional<PatchProblem> describe_patches(PlanBuilder& plan, const Node& matmul);
/// Adds the accessor Image and the sizes that patch_convolution.cuh needs.
void add_patches(Problem& problem, KernelWriter& kernel, const PatchWindow& window, const MatmulTiling& tiling);

/// Adds weights(term) and the sizes of the packed weights, which are prepared at load or by a new step.
void add_packed_weights(Problem& problem, KernelWriter& kernel, const Node& matmul, const WeightLayout& layout);

}  // namespace tensorweld::cuda
