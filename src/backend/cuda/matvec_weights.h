#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

/// Where a matvec finds the line of weights for each column.
///
/// That is one prepared matrix, unless it is an input or copies are to be spared. Then it reads the matrices that were
/// merged where they lie, and applies the scale of a folded normalisation as it goes.
class MatvecWeights {
 public:
  /// `lines` is [columns, depth].
  MatvecWeights(PlanBuilder& plan, const Group& group, Value lines);

  bool is_in_place() const { return is_in_place_; }
  /// For each vector of the depth.
  int scale_registers() const;
  void describe(Problem& problem, KernelWriter& kernel) const;

 private:
  struct Part {
    Value matrix;
    int64_t offset, columns;
  };

  bool find_in_place(Value lines);
  bool add_part(Value part, int64_t columns, bool is_transposed);

  DType dtype_;
  int64_t depth_;
  std::vector<Part> parts_;
  bool is_in_place_ = false;
  bool alternates_ = false;  ///< Whether two parts take turns, column by column.
  Value scale_ = nullptr;
  bool rounds_scaled_ = true;
};

}  // namespace tensorweld::cuda
