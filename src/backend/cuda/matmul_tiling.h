// How a tensor-core matmul is cut up. Candidates are ranked by a model of the GPU's clock cycles.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/patches.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// products.cuh explains these. Weights that the copy engine takes as they lie need no packing in every call.
enum class WeightSource : uint8_t { Packed, ByColumn, ByDepth };

struct PatchProblem {
  PatchWindow window;
  int64_t images, height, width;  ///< Of the result.
  /// The registers that generated code fills for one load of the image.
  int load_registers;
};

struct MatmulProblem {
  /// The depth is in units of two bytes, here and in a tiling.
  int64_t batch, rows, depth, columns;
  bool is_float32;
  /// 2 where products of float32 are corrected to its full accuracy.
  int terms;
  /// Whether the copy engine can bring the input.
  bool can_stage;
  WeightSource weight_source;
  /// The registers that direct code fills to get 16 bytes of the input.
  int input_registers;
  /// The registers that the epilogue's operands fill for 8 results: those that all rows share, and the others.
  int column_registers, output_registers;
  /// Roughly, for each result.
  int result_instructions;
  /// The results that fill 16 bytes, up to 8.
  int widest_run;
  /// What it must read and write at least.
  double memory_bytes;
  /// Of the Moments that the epilogue reads.
  int moment_parts;
  bool weights_are_early;
  /// Whether it takes only the live rows of a padded batch, which only the persistent kernel can.
  bool skips_rows;
  bool writes_moments;
  /// A multiple of a tile's columns, so that no tile is ragged or spans two matrices of weights; or 0.
  int64_t tiles_divide;
  /// Of the kernel before, whose blocks are still resident when these start.
  int shared_bytes_before;
  /// If it is a convolution that can take patches, and that the copy engine, which is quicker, cannot bring.
  std::optional<PatchProblem> patches;

  /// For the operands of one run of each of a lane's rows.
  int run_registers(int lane_rows, int run) const;
  /// What 64 rows of float32 need on their way to the tensor cores and back.
  int product_registers(int tile_columns, int chunk) const;
  /// All but `shared_bytes_before`.
  std::string to_string() const;
};

/// All that packed weights depend on. The sizes are padded.
struct WeightLayout {
  bool stages_input;
  int chunk, run, terms;
  int64_t depth, columns;

  /// Whether a kernel that would choose `other` can work with this.
  bool serves(const WeightLayout& other, const MatmulProblem& problem) const;
};

struct MatmulTiling {
  bool stages_input;
  /// A tile has `columns` columns, and 64 rows for each row group and row block.
  int row_groups, columns;
  /// The depth is shared out among this many warpgroups of a block, and this many blocks of a cluster.
  int depth_groups, cluster;
  /// Each of those multiplies `rounds` chunks of `chunk` values.
  int chunk, rounds;
  /// The rounds of direct input that are in registers, and the rounds that shared memory holds in full.
  int ahead, stages;
  bool weights_are_resident;
  int terms;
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

  /// This many blocks of a cluster, with neighbouring rows, bring each other the weights.
  int sharers = 1;

  /// For persistent_matmul.cuh, which explains them. There, a cluster shares out rows and not the depth.
  int teams = 0, row_blocks = 1, band = 1, most_blocks = 0, team_registers = 0, feed_registers = 0;

  /// For patch_convolution.cuh, whose blocks also stay.
  int patch_lines = 0, patch_runs = 0;

  bool takes_patches() const { return patch_lines > 0; }
  bool is_persistent() const { return teams > 0; }
  int rows() const { return 64 * row_groups * row_blocks; }
  int slices() const { return is_persistent() ? 1 : depth_groups * cluster; }
  /// The rows of a cluster's tiles.
  int cluster_rows() const { return rows() * (is_persistent() ? cluster : sharers); }
  int cluster_blocks() const { return cluster * sharers; }

  int64_t padded_depth() const { return int64_t{chunk} * rounds * slices(); }
  int runs() const { return columns / parts / 4 / run; }
  int inbox_bytes() const;
  /// Whether the weights come in whole copies, and give the runs.
  bool suits(const MatmulProblem& problem) const;
  /// If each took one tile.
  int64_t blocks(const MatmulProblem& problem) const;
  WeightLayout layout(const MatmulProblem& problem) const;
  std::string to_string() const;
};

double estimate_cycles(const MatmulTiling& tiling, const MatmulProblem& problem, const Target& target);
std::vector<MatmulTiling> matmul_tilings(const MatmulProblem& problem, const Target& target);
void add_patch_tilings(std::vector<MatmulTiling>& candidates, const MatmulProblem& problem, const Target& target);
void add_persistent_tilings(std::vector<MatmulTiling>& candidates, const MatmulProblem& problem, const Target& target);

}  // namespace tensorweld::cuda
