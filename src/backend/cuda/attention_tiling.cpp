#include "backend/cuda/attention_tiling.h"

#include <bit>
#include <cmath>
#include <optional>

#include "backend/cuda/candidates.h"

namespace tensorweld::cuda {
namespace {

int columns_of(const AttentionProblem& problem) { return static_cast<int>(divide_up(problem.value_size, 16) * 16); }
int tile_bytes(int size, int lines) {
  return static_cast<int>(divide_up(int64_t{2} * lines * ((size - 1) / 64 * 64 + last_panel_width(size)), 1024) * 1024);
}
int stage_bytes(const AttentionTiling& t, const AttentionProblem& problem) {
  return tile_bytes(problem.key_size, t.keys) + tile_bytes(problem.value_size, t.keys);
}
int64_t tiles_of(const AttentionTiling& t, const AttentionProblem& problem) {
  return divide_up(divide_up(problem.keys, t.keys), t.cluster);
}
int64_t parts_of(const AttentionTiling& t, const AttentionProblem& problem) {
  return problem.heads * divide_up(problem.queries, int64_t{64} * t.query_groups) * t.cluster;
}

/// The queries, the stages, the inbox and the barriers.
void lay_out(AttentionTiling& t, const AttentionProblem& problem) {
  const int query_bytes = tile_bytes(problem.key_size, 64 * t.query_groups);
  const int slots =
      t.cluster * t.key_groups > 1 ? (columns_of(problem) / 16 + 1) * kWarpgroup * t.query_groups * t.key_groups : 0;
  t.inbox_offset = (t.is_persistent ? 2 : 1) * query_bytes + t.stages * stage_bytes(t, problem);
  t.barrier_offset = t.inbox_offset + 16 * slots;
  t.shared_bytes = t.barrier_offset + 40 + 24 * t.stages;
}

double estimate_cycles(const AttentionTiling& t, const AttentionProblem& problem, const Target& target) {
  const int groups = t.query_groups * t.key_groups;
  const int own_keys = t.keys / t.key_groups;
  const int columns = columns_of(problem);
  const auto turns = static_cast<double>(divide_up(parts_of(t, problem), target.multiprocessors));
  // A warpgroup alone waits for each of its products and for its softmax in turn. Several fill each other's gaps.
  const double products = own_keys * (problem.key_size + columns) / 32.0 * (is_hopper(target) ? 1 : 2.5);
  const double softmax = 5.0 * own_keys + columns;
  const double alone = products + softmax + 350;
  // Each tile has its barriers, shuffles and rescaling.
  const double fixed = 110;
  const double each =
      std::max({0.9 * softmax + (turns > 1 ? fixed : 0), products, stage_bytes(t, problem) / 40.0 / groups});
  // Persistent blocks are dealt their parts beforehand, so some multiprocessors get more than their share.
  const double together = groups * each * (turns + (t.is_persistent ? 0.3 * (t.resident_blocks - 1) : 0));
  const double waves = std::ceil(turns / t.resident_blocks);
  // Over many waves, fewer than three warpgroups on a multiprocessor leave it waiting.
  // Two suffice where the products take longer than the softmax.
  const int resident_groups = groups * t.resident_blocks;
  const double for_two = softmax > products ? 1.4 : 1.28;
  const double waiting = waves == 1 ? 1 : resident_groups == 2 ? for_two : 1 + 0.5 / (resident_groups - 0.5);
  const double exchange = t.cluster > 1 ? 560 : t.key_groups > 1 ? 50 : 0;
  const double edges = t.is_persistent ? 900 + 300 * waves : (900 + exchange) * waves;
  const auto longest = static_cast<double>(tiles_of(t, problem));
  // Under a causal mask a part sees half of the keys, and the last ones to start keep the others waiting.
  const bool averages = problem.is_uneven && waves > 1;
  const double tiles = averages ? (longest + 1 + 64.0 * t.query_groups / t.keys) / 2 : longest;
  const double tail = averages ? 0.3 * longest * std::max(alone, groups * each) : 0;
  return tiles * std::max(alone * waves, together) * waiting + tail + edges + (t.resident_blocks > 1 ? 0 : 500);
}

/// Completes a tiling of which the tile is set, for up to `t.resident_blocks` blocks on a multiprocessor.
std::optional<AttentionTiling> complete(AttentionTiling t, const AttentionProblem& problem, const Target& target) {
  if (divide_up(problem.keys, t.keys) < t.cluster) return std::nullopt;
  const int groups = t.query_groups * t.key_groups;
  const int own_keys = t.keys / t.key_groups;
  t.threads = kWarpgroup * groups + (is_hopper(target) ? kWarp : 0);
  const int budget = t.resident_blocks == 1 ? target.shared_bytes_per_block
                     : t.resident_blocks == 2
                         ? half_of_shared_memory(target)
                         : target.shared_bytes_per_multiprocessor / t.resident_blocks - kReservedSharedBytes;
  t.stages = t.is_persistent     ? 4
             : is_hopper(target) ? static_cast<int>(std::min<int64_t>(tiles_of(t, problem), t.keys < 128 ? 3 : 2))
                                 : 2;
  for (lay_out(t, problem); t.stages > 2 && t.shared_bytes > budget; lay_out(t, problem)) --t.stages;
  const int registers = 36 + own_keys / 2 + columns_of(problem) / 2 + own_keys / 32 * problem.mask_registers;
  // The smallest tile may spill, so that any heads have a tiling.
  const bool is_smallest = groups == 1 && t.keys <= 64 && t.resident_blocks == 1;
  int most_registers = register_limit(t.threads, t.resident_blocks);
  if (registers > most_registers && is_hopper(target) && t.resident_blocks == 1 && groups > 2 &&
      t.cluster * t.key_groups == 1) {
    t.threads = kWarpgroup * (groups + 1);
    most_registers = t.group_registers = traded_registers(groups, kFeedRegisters);
  }
  if (t.shared_bytes > budget || (registers > most_registers && !is_smallest)) {
    return std::nullopt;
  }
  t.cycles = estimate_cycles(t, problem, target);
  return t;
}

}  // namespace

int last_panel_width(int size) { return std::max(static_cast<int>(std::bit_ceil<unsigned>((size - 1) % 64 + 1)), 16); }

std::string AttentionProblem::to_string() const {
  return formatted("attention {}x{}x{} of {} and {}, mask {} {} {}", heads, queries, keys, key_size, value_size,
                   mask_registers, is_uneven, is_padded);
}

std::string AttentionTiling::to_string() const {
  return formatted("{}x{} tiles, {}, {} resident", 64 * query_groups, keys,
                   is_persistent ? "persistent" : formatted("split {}x{}", cluster, key_groups), resident_blocks);
}

std::vector<AttentionTiling> attention_tilings(const AttentionProblem& problem, const Target& target) {
  std::vector<AttentionTiling> candidates;
  // Then two stages of 64 keys may not fit beside the queries.
  const bool is_wide = 5 * 128 * divide_up(std::max(problem.key_size, problem.value_size), 64) * 64 + 512 >
                       target.shared_bytes_per_block;
  for (const int query_groups : {1, 2, 3, 4}) {
    for (const int keys : {kFewestKeys, 48, 64, 80, 96, 112, 128, 192, 256}) {
      if ((problem.mask_is_packed && keys % 32 != 0) || (keys < 64 && !is_wide)) continue;
      const auto consider = [&](int key_groups, int cluster, bool is_persistent) {
        AttentionTiling outline{query_groups, key_groups, keys * key_groups, cluster, is_persistent};
        if (problem.is_padded && (query_groups * key_groups * cluster > 1 || keys > 64)) return;
        const int64_t turns = divide_up(parts_of(outline, problem), target.multiprocessors);
        for (outline.resident_blocks = turns > 2 && cluster == 1 ? 4 : 2; outline.resident_blocks > 0;
             --outline.resident_blocks) {
          const auto tiling = complete(outline, problem, target);
          if (!tiling) continue;
          if (!is_persistent || turns > tiling->resident_blocks) candidates.push_back(*tiling);
          break;
        }
      };
      consider(1, 1, false);
      // With more keys, two warpgroups take the registers that the next kernel needs to start beside them.
      if (query_groups == 1 && keys == 64 && problem.keys > keys &&
          (problem.keys <= int64_t{2} * keys || !is_hopper(target))) {
        consider(2, 1, false);
      }
      // Parts that differ in length are better dealt out as multiprocessors come free.
      if (is_hopper(target) && !problem.is_uneven) {
        if (keys % 32 == 0) consider(1, 2, false);
        consider(1, 1, true);
      }
    }
  }
  return candidates;
}

}  // namespace tensorweld::cuda
