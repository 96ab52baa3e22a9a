#include "backend/cuda/matmul_tiling.h"

#include <fmt/format.h>

#include <optional>

#include "backend/cuda/candidates.h"

namespace tensorweld::cuda {
namespace {

// Fitted to measurements on an H100, in cycles and bytes a cycle.
constexpr double kStagedBandwidth = 72;
constexpr double kDirectBandwidth = 42;
constexpr double kWeightBandwidth = 54;
constexpr double kL2BandwidthPerMultiprocessor = 60;
constexpr double kLoadLatency = 620;
constexpr double kExchangeLatency = 300;
constexpr double kExchangeBandwidth = 17;
constexpr double kCyclesPerResult = 11;

constexpr int kBookkeepingRegisters = 28;
constexpr int kMostInputRegisters = 96;
/// One lane sets up each round's barriers.
constexpr int kMostEarlyRounds = 32;

int input_bytes(const MatmulTiling& t) { return t.stages_input ? t.row_groups * 64 * t.chunk * 2 : 0; }
int weight_bytes(const MatmulTiling& t) { return t.depth_groups * t.columns * t.chunk * 2; }

int64_t block_count(const MatmulTiling& t, const MatmulProblem& problem) {
  return problem.batch * divide_up(problem.rows, int64_t{64} * t.row_groups) * divide_up(problem.columns, t.columns) *
         t.cluster;
}

int runs(const MatmulTiling& t) { return t.columns / t.parts / 4 / t.run; }

int inbox_bytes(const MatmulTiling& t) {
  if (t.slices() == 1) return 0;
  const auto pieces = static_cast<int>(divide_up(int64_t{8} * t.row_groups * t.parts, t.cluster));
  return pieces * t.slices() * 8 * (t.columns / t.parts) * 4;
}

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
  if (t.cluster > 1 && operands + inbox_bytes(t) + barriers > budget) {
    const bool fits_in_front = t.weights_are_resident && late_inputs + inbox_bytes(t) <= front;
    t.inbox_offset = fits_in_front ? late_inputs : 0;
    t.inbox_displaced_rounds =
        fits_in_front ? static_cast<int>(divide_up(late_inputs + inbox_bytes(t), stage)) : t.rounds;
  }
  t.barrier_offset = std::max(operands, t.inbox_offset + inbox_bytes(t));
  t.shared_bytes = t.barrier_offset + barriers;
  return t.shared_bytes <= budget;
}

bool fit_shared_memory(MatmulTiling& t, int budget, bool may_be_resident) {
  t.weights_are_resident = true;
  for (t.stages = t.rounds; t.stages >= (t.stages_input && may_be_resident ? std::min(t.rounds, 4) : t.rounds);
       --t.stages) {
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
  int spare = register_limit(t.threads, resident_blocks) - kBookkeepingRegisters - t.columns / 2 - moments;
  const int per_round = t.stages_input ? 0 : t.chunk / 16 * std::max(problem.input_registers, 4);
  spare -= std::min(t.rounds, 2) * per_round;
  const int per_run = std::max((problem.column_registers + rows * problem.output_registers) * t.run / 8, 1);
  const int spare_at_end = spare + moments + std::min(t.rounds, 2) * per_round;
  // The smallest tile may spill, so that any operands have a tiling.
  const bool is_smallest = t.columns == 16 && t.row_groups * t.slices() == 1 && resident_blocks == 1;
  if ((spare < 0 || spare_at_end < per_run / 2) && !is_smallest) return false;
  spare = std::max(spare, 0);
  t.early_runs = std::min(runs(t), spare / per_run);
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

/// The chance that two blocks land on one multiprocessor while another stays idle, which doubles the time.
///
/// Blocks start while the kernel before still runs, and go wherever there is most room. Only a kernel before that has
/// a large block on nearly every multiprocessor spreads them evenly.
double doubling_chance(const MatmulTiling& t, int64_t blocks, const Neighbour& before, const Target& target) {
  const bool is_spread =
      before.shared_bytes > half_of_shared_memory(target) && 10 * before.blocks >= 9 * target.multiprocessors;
  const double chance = is_spread || !is_large(t, target) ? 0.1 : 0.6;
  return chance * std::min(static_cast<double>(blocks) / target.multiprocessors, 1.0);
}

double estimate_cycles(const MatmulTiling& t, const MatmulProblem& problem, const Target& target) {
  const int64_t blocks = block_count(t, problem);
  const int64_t turns = divide_up(blocks, usable_multiprocessors(target, t.cluster));
  const bool pairs = t.resident_blocks > 1 && t.shared_bytes <= half_of_shared_memory(target);
  // The few clusters that find no free group of multiprocessors slow only their neighbours.
  const bool nearly_fits = pairs && turns == 2 && t.cluster <= 4 && blocks <= target.multiprocessors;
  const double load = nearly_fits
                          ? 1.3
                          : static_cast<double>(turns) +
                                (pairs && turns % 2 == 1 ? doubling_chance(t, blocks, problem.before, target) : 0);
  const auto waves = static_cast<double>(pairs ? divide_up(turns, 2) : turns);
  const bool starts_early = target.capability >= 90 && t.resident_blocks > 1 &&
                            fit_together(t.shared_bytes, problem.before.shared_bytes, target);

  const double depth = static_cast<double>(t.rounds) * t.depth_groups * t.chunk;
  const double input = 2 * depth * static_cast<double>(std::min<int64_t>(problem.rows, int64_t{64} * t.row_groups));
  const double weights = 2 * depth * t.columns;
  const double early_share = t.weights_are_resident ? 1 : static_cast<double>(t.stages) / t.rounds;
  const double early = problem.weights_are_early && starts_early ? 0.6 * weights * early_share : 0;
  const double input_rate =
      t.stages_input ? kStagedBandwidth : kDirectBandwidth * 4 / std::max(problem.input_registers, 4);
  double streaming = load * (input / input_rate + weights / kWeightBandwidth) - early / kWeightBandwidth;
  // Loads stall whenever their registers or stages run out.
  if (!t.stages_input) streaming += waves * 0.8 * kLoadLatency * static_cast<double>(divide_up(t.rounds, t.ahead) - 1);
  streaming = std::max(streaming, waves * kLoadLatency * (t.weights_are_resident ? 0.6 : 2.2) * (t.rounds - t.stages) /
                                      std::max(t.stages - 1, 1));
  const double l2 = (static_cast<double>(blocks) * (input + weights) - early * target.multiprocessors) /
                    (kL2BandwidthPerMultiprocessor * target.multiprocessors);

  // A step of wgmma takes as long as its arithmetic or its reads of shared memory.
  const double step =
      is_hopper(target) ? std::max(t.columns / 2.0, t.stages_input ? (96.0 + t.columns) / 4 : 24) : 8 + 1.2 * t.columns;
  const double arithmetic = load * depth / 16 * t.row_groups * step;

  const double results = t.slices() == 1 ? t.row_groups * t.columns / 2.0 : t.columns / 4.0 / t.parts;
  double ending = kCyclesPerResult * results + 0.3 * kLoadLatency * (runs(t) - t.early_runs) / t.runs_ahead;
  if (t.cluster > 1) ending += kExchangeLatency + inbox_bytes(t) / kExchangeBandwidth;
  if (t.cluster == 1 && t.depth_groups > 1) ending += 100 + inbox_bytes(t) / 64.0;
  // Whoever reads the moments must merge a part for each tile.
  if (problem.writes_moments) ending += 8.0 * static_cast<double>(problem.columns / t.columns);
  if (t.inbox_displaced_rounds == t.rounds) ending += kExchangeLatency;
  // Blocks that share a multiprocessor hide much of each other's start and end.
  const double edges = (ending + kLoadLatency) * (pairs ? 1 + 0.35 * (load - 1) : load);
  // A block that leaves the next kernel less room delays that one.
  const double crowding = t.shared_bytes > exclusive_shared_bytes(target) || t.resident_blocks == 1 ? 350
                          : pairs                                                                   ? 0
                                                                                                    : 120;
  return std::max({streaming, l2, arithmetic}) + 0.15 * std::min(streaming, arithmetic) + edges + crowding +
         (starts_early ? 0 : 300);
}

/// Completes a tiling of which the tile and the slices are set.
std::optional<MatmulTiling> complete(MatmulTiling t, const MatmulProblem& problem, const Target& target, bool shares) {
  t.chunk =
      t.stages_input || (divide_up(problem.depth, int64_t{32} * t.slices()) % 2 == 0 && problem.input_registers <= 8)
          ? 64
          : 32;
  t.rounds = static_cast<int>(divide_up(problem.depth, int64_t{t.chunk} * t.slices()));
  const bool has_idle_slice = t.slices() > 1 && t.padded_depth() - problem.depth >= int64_t{t.chunk} * t.rounds;
  if (has_idle_slice || (problem.writes_moments && problem.columns % t.columns != 0)) return std::nullopt;
  t.parts = 1;
  for (int parts = 2; !problem.writes_moments && 2 * parts <= t.slices(); ++parts) {
    if (t.columns / 16 % parts == 0) t.parts = parts;
  }
  t.run = t.columns / t.parts % 32 == 0 ? 8 : 4;
  t.threads = kWarpgroup * t.row_groups * t.depth_groups + (is_hopper(target) ? kWarp : 0);
  if (!fit_shared_memory(t, shares ? half_of_shared_memory(target) : target.shared_bytes_per_block,
                         is_hopper(target)) ||
      !fit_registers(t, problem, shares ? 2 : 1)) {
    return std::nullopt;
  }
  t.cycles = estimate_cycles(t, problem, target);
  return t;
}

}  // namespace

std::string MatmulTiling::to_string() const {
  return fmt::format("{}x{} tiles, {}{}, {} rounds of {}, {} {}, {} KiB", 64 * row_groups, columns,
                     stages_input ? "staged" : "direct",
                     slices() > 1 ? fmt::format(", split {}x{}", cluster, depth_groups) : "", rounds, chunk, stages,
                     weights_are_resident ? "resident" : "in a ring", shared_bytes / 1024);
}

MatmulTiling choose_tiling(const MatmulProblem& problem, const Target& target) {
  using Split = std::pair<int, int>;  // The cluster and the depth groups.
  const std::vector<Split> splits = is_hopper(target)
                                        ? std::vector<Split>{{1, 1}, {2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}, {1, 2}}
                                        : std::vector<Split>{{1, 1}, {1, 2}, {1, 4}};
  std::vector<MatmulTiling> candidates;
  for (const bool staged : {true, false}) {
    for (const int row_groups : {1, 2, 3}) {
      for (const int columns : {16, 32, 48, 64, 80, 96, 128, 192, 256}) {
        for (const auto& [cluster, depth_groups] : splits) {
          if (staged && (!problem.can_stage || depth_groups > 1)) continue;
          if (row_groups * depth_groups > 4 || (row_groups > 1 && problem.rows <= 64 * (row_groups - 1))) continue;
          const MatmulTiling outline{staged, row_groups, columns, depth_groups, cluster};
          // All of shared memory is worth a try only where half of it does not hold everything.
          const std::optional<MatmulTiling> half = complete(outline, problem, target, true);
          if (half) candidates.push_back(*half);
          if (half && target.capability >= 90 && is_large(*half, target) &&
              block_count(*half, problem) <= target.multiprocessors) {
            MatmulTiling& padded = candidates.emplace_back(*half);
            padded.shared_bytes = exclusive_shared_bytes(target);
            padded.cycles = estimate_cycles(padded, problem, target);
          }
          if (half && half->weights_are_resident) continue;
          if (const auto whole = complete(outline, problem, target, false)) candidates.push_back(*whole);
        }
      }
    }
  }
  return fastest(std::move(candidates));
}

}  // namespace tensorweld::cuda
