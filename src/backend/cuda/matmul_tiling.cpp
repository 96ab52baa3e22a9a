#include "backend/cuda/matmul_tiling.h"

#include <fmt/format.h>

#include <optional>

#include "backend/cuda/candidates.h"
#include "base/format.h"

namespace tensorweld::cuda {
namespace {

constexpr int kBookkeepingRegisters = 28;
constexpr int kMostInputRegisters = 96;
/// Each has its barriers and its unrolled code.
constexpr int kMostEarlyRounds = 32;

int input_bytes(const MatmulTiling& t) { return t.stages_input ? t.row_groups * 64 * t.chunk * 2 : 0; }
int weight_bytes(const MatmulTiling& t) { return t.depth_groups * t.columns * t.chunk * 2 * t.terms; }

/// Places the operands as StageLayout does, then the inbox and the barriers.
bool lay_out(MatmulTiling& t, int budget) {
  const int stage = input_bytes(t) + weight_bytes(t);
  const int late_rounds = t.weights_are_resident ? t.rounds - t.stages : 0;
  const int front = t.stages * stage;
  const int late_inputs = late_rounds * input_bytes(t);
  const int operands = front + late_rounds * weight_bytes(t);
  const int early_rounds = t.stages + late_rounds;
  const int barriers = 16 * (1 + early_rounds);
  // A late input must not wait for a round that comes only just before its own.
  if (late_inputs > (t.stages - 1) * stage || early_rounds > kMostEarlyRounds) return false;

  t.inbox_offset = operands;
  t.inbox_displaced_rounds = 0;
  if (t.cluster > 1 && operands + t.inbox_bytes() + barriers > budget) {
    const bool fits_in_front = t.weights_are_resident && late_inputs + t.inbox_bytes() <= front;
    t.inbox_offset = fits_in_front ? late_inputs : 0;
    t.inbox_displaced_rounds =
        fits_in_front ? static_cast<int>(divide_up(late_inputs + t.inbox_bytes(), stage)) : t.rounds;
  }
  t.barrier_offset = std::max(operands, t.inbox_offset + t.inbox_bytes());
  t.shared_bytes = t.barrier_offset + barriers;
  return t.shared_bytes <= budget;
}

bool fit_shared_memory(MatmulTiling& t, int budget) {
  t.weights_are_resident = true;
  for (t.stages = t.rounds; t.stages >= (t.stages_input ? std::min(t.rounds, 4) : t.rounds); --t.stages) {
    if (lay_out(t, budget)) return true;
  }
  t.weights_are_resident = false;
  for (t.stages = std::min(t.rounds - 1, 8); t.stages >= 3; --t.stages) {
    if (lay_out(t, budget)) return true;
  }
  return false;
}

bool fit_registers(MatmulTiling& t, const MatmulProblem& problem, int resident_blocks) {
  t.resident_blocks = resident_blocks;
  const int rows = t.slices() == 1 ? 2 : 1;
  const int moments = rows * static_cast<int>(divide_up(problem.moment_parts, 8)) * 4;
  int spare = register_limit(t.threads, resident_blocks) - kBookkeepingRegisters - t.columns / 2 - moments -
              problem.product_registers(t.columns, t.chunk);
  const int per_round = t.stages_input ? 0 : t.chunk / 16 * std::max(problem.input_registers, 4);
  spare -= std::min(t.rounds, 2) * per_round;
  const int per_run = problem.run_registers(rows, t.run);
  const int spare_at_end =
      spare + moments + std::min(t.rounds, 2) * per_round + problem.product_registers(t.columns, t.chunk);
  // The smallest tile may spill, so that any operands have a tiling.
  const bool is_smallest = t.columns == (problem.weight_source == WeightSource::ByDepth ? 64 : 16) &&
                           t.row_groups * t.slices() == 1 && resident_blocks == 1;
  if ((spare < 0 || spare_at_end < per_run / 2) && !is_smallest) return false;
  spare = std::max(spare, 0);
  t.early_runs = std::min(t.runs(), spare / per_run);
  t.runs_ahead = std::clamp(spare_at_end / per_run - 1, 1, 4);
  spare -= t.early_runs * per_run;
  t.ahead =
      t.stages_input ? 1 : std::min({t.rounds, 2 + spare / per_round, std::max(kMostInputRegisters / per_round, 1)});
  return true;
}

/// Whether the weights alone take much of what a block can have. Lighter blocks gain little by having a multiprocessor
/// to themselves.
bool is_large(const MatmulTiling& t, const Target& target) {
  return 3 * t.rounds * weight_bytes(t) >= half_of_shared_memory(target);
}

/// Completes a tiling of which the tile and the slices are set.
std::optional<MatmulTiling> complete(MatmulTiling t, const MatmulProblem& problem, const Target& target, bool shares) {
  t.chunk =
      t.stages_input || (divide_up(problem.depth, int64_t{32} * t.slices()) % 2 == 0 && problem.input_registers <= 8)
          ? 64
          : 32;
  t.rounds = static_cast<int>(divide_up(problem.depth, int64_t{t.chunk} * t.slices()));
  const bool has_idle_slice = t.slices() > 1 && t.padded_depth() - problem.depth >= int64_t{t.chunk} * t.rounds;
  if (has_idle_slice) return std::nullopt;
  // Large clusters queue for whole groups of multiprocessors.
  if (t.cluster > 4 && t.blocks(problem) > usable_multiprocessors(target, t.cluster) && t.rounds * t.columns > 128) {
    return std::nullopt;
  }
  t.parts = 1;
  for (int parts = 2; !problem.writes_moments && 2 * parts <= t.slices(); ++parts) {
    if (t.columns / 16 % parts == 0) t.parts = parts;
  }
  t.run = t.columns / t.parts % 32 == 0 ? problem.widest_run : 4;
  t.terms = problem.terms;
  t.threads = kWarpgroup * t.row_groups * t.depth_groups + (is_hopper(target) ? kWarp : 0);
  if (!t.suits(problem) ||
      !fit_shared_memory(t, shares ? half_of_shared_memory(target) : target.shared_bytes_per_block) ||
      !fit_registers(t, problem, shares ? 2 : 1)) {
    return std::nullopt;
  }
  t.cycles = estimate_cycles(t, problem, target);
  return t;
}

/// For each tiling with a ring of stages, the one in which pairs of blocks share their weights.
void add_sharing_tilings(std::vector<MatmulTiling>& candidates, const MatmulProblem& problem, const Target& target) {
  for (size_t i = 0, count = candidates.size(); i < count; ++i) {
    MatmulTiling t = candidates[i];
    t.sharers = 2;
    if (t.is_persistent() || !t.stages_input || t.weights_are_resident || problem.rows <= t.rows() || t.cluster > 1 ||
        t.resident_blocks > 1)
      continue;
    t.cycles = estimate_cycles(t, problem, target);
    candidates.push_back(t);
  }
}

}  // namespace

int MatmulProblem::run_registers(int lane_rows, int run) const {
  return std::max((column_registers + lane_rows * output_registers) * run / 8, 1);
}

int MatmulProblem::product_registers(int tile_columns, int chunk) const {
  return !is_float32 ? 0 : terms == 2 ? chunk / 2 + tile_columns / 2 : chunk / 4;
}

std::string MatmulProblem::to_string() const {
  return formatted("matmul {}x{}x{}x{} of {}, input {} {}, epilogue {} {} {} {}, moments {}, weights {} {} {}{}", batch,
                   rows, columns, depth, is_float32 ? terms : 0, can_stage, input_registers, column_registers,
                   output_registers, result_instructions, widest_run,
                   writes_moments     ? "written"
                   : moment_parts > 0 ? "read"
                                      : "none",
                   weights_are_early, static_cast<int>(weight_source), tiles_divide, skips_rows ? ", padded" : "");
}

bool WeightLayout::serves(const WeightLayout& other, const MatmulProblem& problem) const {
  // A tile may be part of a group of runs, unless the last group is ragged.
  return stages_input == other.stages_input && chunk == other.chunk && depth >= other.depth &&
         columns >= other.columns && (run <= other.run || problem.columns % (int64_t{4} * run) == 0);
}

WeightLayout MatmulTiling::layout(const MatmulProblem& problem) const {
  return {stages_input, chunk, run, problem.terms, padded_depth(), divide_up(problem.columns, columns) * columns};
}

int64_t MatmulTiling::blocks(const MatmulProblem& problem) const {
  if (takes_patches()) {
    return problem.patches->images * divide_up(problem.patches->height, patch_lines) *
           divide_up(problem.patches->width, int64_t{16} * patch_runs);
  }
  return problem.batch * divide_up(problem.rows, cluster_rows()) * divide_up(problem.columns, columns) *
         cluster_blocks();
}

bool MatmulTiling::suits(const MatmulProblem& problem) const {
  if (problem.weight_source == WeightSource::ByDepth && (columns % 64 != 0 || run != 8)) return false;
  return problem.tiles_divide % columns == 0;
}

int MatmulTiling::inbox_bytes() const {
  if (slices() == 1) return 0;
  const auto pieces = static_cast<int>(divide_up(int64_t{8} * row_groups * parts, cluster));
  return pieces * slices() * 8 * (columns / parts) * 4;
}

std::string MatmulTiling::to_string() const {
  if (takes_patches()) {
    return formatted("patches for {}x{}, {} threads, {} resident", patch_lines, 16 * patch_runs, threads,
                     resident_blocks);
  }
  if (is_persistent()) {
    return formatted("{}x{} tiles, {} teams of {}{}, {} rounds of {}, {} stages{}", rows(), columns, teams, row_groups,
                     cluster > 1 ? " in pairs" : "", rounds, chunk, stages, weights_are_resident ? ", resident" : "");
  }
  return formatted("{}x{} tiles, {}{}, {} rounds of {}, {} {}, {} KiB{}", 64 * row_groups, columns,
                   stages_input ? "staged" : "direct",
                   slices() > 1 ? formatted(", split {}x{}", cluster, depth_groups) : "", rounds, chunk, stages,
                   weights_are_resident ? "resident" : "in a ring", shared_bytes / 1024,
                   sharers > 1 ? ", in pairs" : "");
}

std::vector<MatmulTiling> matmul_tilings(const MatmulProblem& problem, const Target& target) {
  using Split = std::pair<int, int>;  // The cluster and the depth groups.
  const std::vector<Split> splits = is_hopper(target)
                                        ? std::vector<Split>{{1, 1}, {2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}, {1, 2}}
                                        : std::vector<Split>{{1, 1}, {1, 2}, {1, 4}};
  std::vector<MatmulTiling> candidates;
  add_persistent_tilings(candidates, problem, target);
  if (problem.skips_rows && !candidates.empty()) return candidates;
  for (const bool staged : {true, false}) {
    for (const int row_groups : {1, 2, 3}) {
      for (const int columns : {16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256}) {
        for (const auto& [cluster, depth_groups] : splits) {
          if (staged ? !problem.can_stage || depth_groups > 1 : problem.weight_source != WeightSource::Packed) continue;
          if (row_groups * depth_groups > 4 || (row_groups > 1 && problem.rows <= 64 * (row_groups - 1))) continue;
          const MatmulTiling outline{staged, row_groups, columns, depth_groups, cluster};
          // All of shared memory is worth a try only where half of it does not hold everything.
          const std::optional<MatmulTiling> half = complete(outline, problem, target, true);
          if (half) candidates.push_back(*half);
          if (half && target.capability >= 90 && is_large(*half, target) &&
              half->blocks(problem) <= target.multiprocessors && 2 * half->blocks(problem) > target.multiprocessors) {
            MatmulTiling& padded = candidates.emplace_back(*half);
            padded.shared_bytes = exclusive_shared_bytes(target);
            padded.cycles = estimate_cycles(padded, problem, target);
          }
          if (half && half->weights_are_resident) continue;
          if (const auto whole = complete(outline, problem, target, false)) candidates.push_back(*whole);
        }
        // A wider tile only wastes more, though the model may favour it for filling the multiprocessor.
        if (columns >= problem.columns && (problem.weight_source != WeightSource::ByDepth || columns % 64 == 0)) break;
      }
    }
  }
  add_sharing_tilings(candidates, problem, target);
  const auto others = std::ssize(candidates);
  add_patch_tilings(candidates, problem, target);
  if (std::ssize(candidates) > others && problem.patches->window.is_needed()) {
    candidates.erase(candidates.begin(), candidates.begin() + others);
  }
  return candidates;
}

}  // namespace tensorweld::cuda
