// How a tensor-core matmul is cut up. Candidates are ranked by a model of the GPU's clock cycles.
#pragma once

#include <string>

#include "runtime/plan.h"

namespace tensorweld::cuda {

struct MatmulProblem {
  int64_t batch, rows, depth, columns;
  /// Whether the copy engine can bring the input.
  bool can_stage;
  /// The registers that direct code fills to get 8 values of the input.
  int input_registers;
  /// The registers that the epilogue's operands fill for 8 results: those that all rows share, and the others.
  int column_registers, output_registers;
  /// Of the Moments that the epilogue reads.
  int moment_parts;
  bool weights_are_early;
  /// Then the tiles' columns must divide the product's.
  bool writes_moments;
  /// Of the kernel before, whose blocks are still resident when these start.
  int shared_bytes_before;
};

struct MatmulTiling {
  bool stages_input;
  /// A block's tile has 64 rows for each row group, and `columns` columns.
  int row_groups, columns;
  /// The depth is shared out among this many warpgroups of a block, and this many blocks of a cluster.
  int depth_groups, cluster;
  /// Each of those multiplies `rounds` chunks of `chunk` values.
  int chunk, rounds;
  /// The rounds of direct input that are in registers, and the rounds that shared memory holds in full.
  int ahead, stages;
  bool weights_are_resident;
  /// Where the depth is shared out, this many warps finish each row.
  int parts;
  /// The neighbouring columns that a lane ends with.
  int run;
  /// The runs whose epilogue operands are loaded before the product, and how far the other loads run ahead.
  int early_runs, runs_ahead;

  /// The inbox may lie over the first rounds' operands.
  int inbox_offset, inbox_displaced_rounds;
  int barrier_offset, shared_bytes;
  int threads, resident_blocks;
  double cycles;

  int slices() const { return depth_groups * cluster; }
  int64_t padded_depth() const { return int64_t{chunk} * rounds * slices(); }
  int runs() const { return columns / parts / 4 / run; }
  int inbox_bytes() const;
  int64_t blocks(const MatmulProblem& problem) const;
  std::string to_string() const;
};

double estimate_cycles(const MatmulTiling& tiling, const MatmulProblem& problem, const Target& target);
MatmulTiling choose_tiling(const MatmulProblem& problem, const Target& target);

}  // namespace tensorweld::cuda
