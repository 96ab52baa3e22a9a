// Tilings for patch_convolution.cuh, and a model of their time.
#include <cmath>
#include <optional>

#include "backend/cuda/candidates.h"
#include "backend/cuda/matmul_tiling.h"

namespace tensorweld::cuda {
namespace {

constexpr int kPatchBookkeepingRegisters = 36;
constexpr int kMostPatchBlocks = 6;

int own_loads(const MatmulTiling& t, const PatchWindow& window) {
  const int pixels = window.reach(0, t.patch_lines) * window.reach(1, 16 * t.patch_runs);
  return static_cast<int>(divide_up(int64_t{pixels} * (window.is_paired ? 2 : window.cells), t.threads));
}

double estimate_patch_cycles(const MatmulTiling& t, const MatmulProblem& problem, const Target& target) {
  const PatchProblem& patches = *problem.patches;
  const auto tiles = static_cast<double>(divide_up(t.blocks(problem), target.multiprocessors));
  const double turns = t.patch_lines * t.patch_runs / 4.0;
  const auto steps = static_cast<double>(divide_up(problem.depth, 16));
  const double loading = own_loads(t, patches.window) * (14 + 4.0 * patches.load_registers);
  const double finishing = 40 + t.columns / 2.0 * problem.result_instructions;
  const double products =
      steps * (is_hopper(target) ? std::max(t.columns / 2.0, 16 + t.columns / 4.0) : 16 + t.columns);
  const double issue = t.row_groups * (60 + loading) + turns * (finishing + 6 * steps);
  const double busy = std::max(issue, turns * products) + 0.3 * std::min(issue, turns * products);
  const double alone = 300 + 2 * loading + turns / t.row_groups * (250 + 2 * finishing + 1.5 * products);
  const double together = std::min<double>(tiles, t.resident_blocks);
  // A block's warps meet twice a tile, and only other blocks fill those gaps.
  const double all = (std::max(tiles * busy, std::ceil(tiles / together) * alone) + 0.2 * tiles * alone / together) *
                     (1 + 0.35 / t.resident_blocks);
  const double memory = problem.memory_bytes / kMemoryBandwidth / target.multiprocessors;
  const double weights = together * t.rounds * t.chunk * t.columns / 60;
  return weights + std::max(all, memory) + 0.2 * std::min(all, memory) - 0.2 * memory;
}

std::optional<MatmulTiling> complete_patches(MatmulTiling t, const MatmulProblem& problem, const Target& target) {
  const PatchProblem& patches = *problem.patches;
  t.stages_input = t.weights_are_resident = true;
  t.columns = static_cast<int>(divide_up(problem.columns, 16) * 16);
  t.depth_groups = t.cluster = t.parts = t.ahead = t.terms = t.stages = 1;
  t.chunk = 32;
  t.rounds = static_cast<int>(divide_up(problem.depth, t.chunk));
  t.run = t.columns % 32 == 0 ? problem.widest_run : 4;
  t.threads = kWarpgroup * t.row_groups;
  t.shared_bytes = t.rounds * t.chunk * t.columns * 2 +
                   16 * patches.window.cells * patches.window.plane_cells(t.patch_lines, t.patch_runs);
  const int per_run = problem.run_registers(2, t.run);
  const int registers = kPatchBookkeepingRegisters + t.columns / 2 + std::min(8 * t.rounds, 32) +
                        own_loads(t, patches.window) * (patches.load_registers + 2) + per_run;
  t.resident_blocks =
      std::min(target.shared_bytes_per_multiprocessor / (t.shared_bytes + kReservedSharedBytes), kMostPatchBlocks);
  while (t.resident_blocks > 0 && registers > register_limit(t.threads, t.resident_blocks)) --t.resident_blocks;
  if (t.resident_blocks == 0 || t.shared_bytes > target.shared_bytes_per_block || !t.suits(problem))
    return std::nullopt;
  t.early_runs = std::min(t.runs(), 1 + (register_limit(t.threads, t.resident_blocks) - registers) / per_run);
  t.runs_ahead = 2;
  t.most_blocks = t.resident_blocks * target.multiprocessors;
  t.cycles = estimate_patch_cycles(t, problem, target);
  return t;
}

}  // namespace

void add_patch_tilings(std::vector<MatmulTiling>& candidates, const MatmulProblem& problem, const Target& target) {
  if (!problem.patches) return;
  for (const int row_groups : {1, 2}) {
    for (const int lines : {2, 4, 8, 16}) {
      for (const int runs : {1, 2, 4}) {
        if (lines * runs % (4 * row_groups) != 0) continue;
        MatmulTiling t{};
        t.row_groups = row_groups;
        t.patch_lines = lines;
        t.patch_runs = runs;
        if (const auto tiling = complete_patches(t, problem, target)) candidates.push_back(*tiling);
      }
    }
  }
}

}  // namespace tensorweld::cuda
