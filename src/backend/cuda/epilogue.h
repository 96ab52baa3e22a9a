#pragma once

#include "backend/cuda/emitter.h"

namespace tensorweld::cuda {

/// The accessor Output (batch, row, column) of a matmul's group. Its `finish` takes `width` neighbouring products, runs
/// the epilogue, stores the root, and gives what it stored.
class Epilogue {
 public:
  Epilogue(KernelWriter& kernel, const Group& group, int width);

  Registers registers() const { return code_.registers(); }
  std::string to_struct() const { return code_.to_struct("Output", parameters_, result_); }

 private:
  Emitter code_;
  std::string parameters_, result_;
};

/// The fewest neighbouring products that an epilogue needs at once.
int least_epilogue_width(const Group& group);
/// The most that it can take at once, up to `widest`.
int epilogue_width(const Group& group, int widest);

/// Adds rows() and columns(), and the kEpsilon and kCentred of the row's Moments.
void add_sizes(Problem& problem, KernelWriter& kernel, const Group& group);

}  // namespace tensorweld::cuda
