// Tilings for persistent_matmul.cuh, and a model of their time.
#include <optional>

#include "backend/cuda/candidates.h"
#include "backend/cuda/matmul_tiling.h"

namespace tensorweld::cuda {
namespace {

constexpr int kTeamBookkeepingRegisters = 32;
constexpr int kRegistersBesideSums = 26;
constexpr int kMostStages = 12;
constexpr int kBand = 8;

constexpr double kStart = 2200;
constexpr double kBusyLoadLatency = 1100;
constexpr double kL2Bandwidth = 35.5;
/// What a multiprocessor can take in, even of copies that it shares.
constexpr double kArrivalBandwidth = 59;

bool fit_registers(MatmulTiling& t, const MatmulProblem& problem) {
  const int groups = t.teams * t.row_groups;
  t.threads = kWarpgroup * (groups + 1);
  t.resident_blocks = 1;
  t.feed_registers = groups == 2 ? 40 : 32;
  t.team_registers = traded_registers(groups, t.feed_registers);
  // ptxas holds each single instruction to the registers that the launch has.
  if (t.columns / 2 + kRegistersBesideSums > register_limit(t.threads, 1)) return false;
  const int rows = 2 * t.row_blocks;
  const int moments = rows * static_cast<int>(divide_up(problem.moment_parts, 8)) * 4;
  const int spare = t.team_registers - kTeamBookkeepingRegisters - t.row_blocks * t.columns / 2;
  const int spare_in_loop = spare - moments - t.row_blocks * problem.product_registers(t.columns, t.chunk);
  const int per_run = problem.run_registers(rows, t.run);
  const int spare_at_end = spare - (problem.moment_parts > 0 ? 2 * rows : 0) - (problem.writes_moments ? 3 * rows : 0);
  if (spare_in_loop < 0 || spare_at_end < per_run / 2) return false;
  t.early_runs = std::min(t.runs(), std::min(spare_in_loop, spare_at_end) / per_run);
  t.runs_ahead = std::clamp(spare_at_end / per_run - 1, 1, 4);
  return true;
}

bool fit_shared_memory(MatmulTiling& t, const MatmulProblem& problem, const Target& target) {
  const int weights = t.columns * t.chunk * 2 * problem.terms;
  const int stage = t.rows() * t.chunk * 2 + (t.weights_are_resident ? 0 : weights);
  const int64_t resident = t.weights_are_resident ? int64_t{t.rounds} * weights : 0;
  const int barriers = 16 * kMostStages + 8 * (1 + t.teams);
  t.stages =
      static_cast<int>(std::min<int64_t>((target.shared_bytes_per_block - barriers - resident) / stage, kMostStages));
  t.barrier_offset = t.stages * stage + static_cast<int>(resident);
  t.shared_bytes = t.barrier_offset + barriers;
  return t.stages >= (t.rounds == 1 ? 2 : 3);
}

double estimate_cycles(const MatmulTiling& t, const MatmulProblem& problem) {
  const auto tiles = static_cast<double>(divide_up(t.blocks(problem), t.most_blocks));
  // A product waits longer for the one before where they add to the same sums.
  const double gap = t.row_groups * t.row_blocks == 1 ? 22 : 16;
  const double step = (std::max(t.columns / 2.0, (64.0 + t.columns) / 4) + gap) * problem.terms;
  double arithmetic = t.rounds * t.row_groups * t.row_blocks * (t.chunk / 16.0) * step;
  // Floats pass through the registers, between one round's products and the next's.
  if (problem.is_float32) {
    const double passing = 180 + t.row_blocks * (problem.terms == 2 ? 110 + t.columns / 2.0 : 40);
    arithmetic = std::max(arithmetic + 0.2 * passing * t.rounds, arithmetic / t.row_groups + passing * t.rounds);
  }
  const double weights = t.weights_are_resident ? 0 : t.columns * problem.terms / static_cast<double>(t.cluster);
  const double bytes = t.rounds * 2.0 * t.chunk * (t.rows() + weights);
  const double arriving = t.rounds * 2.0 * t.chunk * (t.rows() + weights * t.cluster);
  const double fetching =
      std::max({bytes / kL2Bandwidth, arriving / kArrivalBandwidth, kBusyLoadLatency * t.rounds / (t.stages - 1)});
  const double products = std::max(arithmetic, fetching) + 0.1 * std::min(arithmetic, fetching);

  const double results = t.row_blocks * t.columns / 2.0;
  const double issue =
      t.row_groups * (results * problem.result_instructions + 1.5 * t.columns / 4 * problem.column_registers);
  const double waits = problem.output_registers > 0 ? 1.0 : 0.2;
  const double epilogue = 600 + issue + 0.9 * results * problem.result_instructions +
                          waits * kBusyLoadLatency * (t.runs() - t.early_runs) / t.runs_ahead;
  const double each = std::max({products, (products + epilogue) / t.teams, 1.1 * issue});
  const double memory = problem.memory_bytes / kMemoryBandwidth / t.most_blocks;
  const double all = (tiles - 1) * each + products + epilogue;
  return kStart + (t.cluster > 1 ? 400 : 0) + std::max(all, memory) + 0.2 * std::min(all, memory) - 0.2 * memory;
}

std::optional<MatmulTiling> complete(MatmulTiling t, const MatmulProblem& problem, const Target& target) {
  t.stages_input = true;
  t.depth_groups = t.parts = t.ahead = 1;
  // The copy engine is slow to fill in zeros.
  t.chunk = problem.depth <= 32 && problem.weight_source == WeightSource::Packed ? 32 : 64;
  t.terms = problem.terms;
  t.rounds = static_cast<int>(divide_up(problem.depth, t.chunk));
  t.run = t.columns % 32 == 0 ? problem.widest_run : 4;
  const auto column_tiles = static_cast<int>(divide_up(problem.columns, t.columns));
  // A block keeps its columns if the blocks are a multiple of the tiles in a row.
  const int together = t.weights_are_resident ? column_tiles : t.cluster;
  t.most_blocks = target.multiprocessors / together * together;
  t.band = t.weights_are_resident || column_tiles <= 2 * kBand ? 1 : kBand / t.cluster;
  if (t.most_blocks == 0 || !t.suits(problem) || !fit_shared_memory(t, problem, target) || !fit_registers(t, problem)) {
    return std::nullopt;
  }
  t.cycles = estimate_cycles(t, problem);
  return t;
}

}  // namespace

void add_persistent_tilings(std::vector<MatmulTiling>& candidates, const MatmulProblem& problem, const Target& target) {
  struct Crew {
    int teams, row_groups, row_blocks;
  };
  constexpr std::array<Crew, 9> kCrews = {
      {{2, 1, 2}, {2, 1, 1}, {2, 1, 4}, {3, 1, 1}, {3, 1, 2}, {2, 2, 1}, {1, 2, 1}, {1, 2, 2}, {1, 3, 1}}};
  if (!problem.can_stage) return;
  for (const Crew& crew : kCrews) {
    for (const int columns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 256}) {
      MatmulTiling t{};
      t.teams = crew.teams;
      t.row_groups = crew.row_groups;
      t.row_blocks = crew.row_blocks;
      t.columns = columns;
      for (const auto& [cluster, resident] : {std::pair{1, true}, {1, false}, {2, false}}) {
        t.cluster = cluster;
        t.weights_are_resident = resident;
        if ((t.blocks(problem) <= target.multiprocessors && !problem.skips_rows) ||
            (resident && (!problem.weights_are_early || problem.batch > 1))) {
          continue;
        }
        if (const auto tiling = complete(t, problem, target)) candidates.push_back(*tiling);
      }
    }
  }
}

}  // namespace tensorweld::cuda
