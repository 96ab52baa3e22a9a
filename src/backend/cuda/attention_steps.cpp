// Attention, on the tensor cores and for a lone query.
#include <bit>
#include <cmath>

#include "backend/cuda/candidates.h"
#include "backend/cuda/emitter.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "ops/builder.h"

namespace tensorweld::cuda {
namespace {

Value mask_of(Value attention) { return attention->inputs.size() > 3 ? attention->inputs[3] : nullptr; }

/// Adds `name(batch, head, line)`, which gives the address of a line of a value in memory.
void add_line_function(Problem& problem, KernelWriter& kernel, std::string_view name, Value value) {
  const StridedView view = kernel.plan().view_in_memory(value, value->shape).value();
  kernel.reach(view.base->elements());
  problem.add(
      formatted("TW_INLINE Element* {}(Index batch, Index head, Index line) const {{\n  return {} + ({} + batch * {} "
                "+ head * {} + line * {});\n}}",
                name, kernel.pointer(kernel.plan().storage(view.base).buffer, value->dtype), kernel.size(view.offset),
                kernel.size(view.strides[0]), kernel.size(view.strides[1]), kernel.size(view.strides[2])));
}

/// What both kernels' problems have.
Problem common_problem(KernelWriter& kernel, const Group& group) {
  Value attention = group.anchor;
  Value keys = attention->inputs[1];
  kernel.describe(group);
  Problem problem;
  problem.add(formatted("using Element = {};", device_type(attention->dtype)));
  problem.add(formatted("static constexpr float kScale = {};", float_literal(attention->as<op::Attention>()->scale)));
  problem.constant("kHeadsPerKey", exact_div(attention->dim(1), keys->dim(1))->value());
  problem.constant("kMaskIsAdded", mask_of(attention) != nullptr && mask_of(attention)->dtype != DType::Bool);
  problem.add(formatted("TW_INLINE Index heads() const {{ return {}; }}", kernel.size(attention->dim(1))));
  problem.add(formatted("TW_INLINE Index keys() const {{ return {}; }}", kernel.size(keys->dim(2))));
  add_line_function(
      problem, kernel, "output",
      group.root == attention ? attention : Builder(kernel.plan().program().graph()).swap_axes(group.root, 1, 2));
  return problem;
}

/// attention.cuh explains these.
struct AttentionTiling {
  int query_groups, key_groups, keys, cluster, stages;
  int inbox_offset, barrier_offset, shared_bytes, threads, resident_blocks;
  double cycles;
};

struct AttentionProblem {
  int64_t heads, queries, keys;
  int key_size, value_size, mask_registers;  // The last is for 16 scores.
  bool causal;
};

std::optional<AttentionTiling> complete(AttentionTiling t, const AttentionProblem& problem, const Target& target) {
  const int64_t all_tiles = divide_up(problem.keys, t.keys);
  const int64_t tiles = divide_up(all_tiles, t.cluster);
  if (all_tiles < t.cluster) return std::nullopt;
  const auto key_panels = static_cast<int>(divide_up(problem.key_size, 64));
  const auto stage = static_cast<int>(key_panels + divide_up(problem.value_size, 64)) * t.keys * 128;
  const auto columns = static_cast<int>(divide_up(problem.value_size, 16) * 16);
  const int groups = t.query_groups * t.key_groups;
  const int own_keys = t.keys / t.key_groups;
  const bool is_shared_out = t.cluster * t.key_groups > 1;
  t.threads = kWarpgroup * groups + (is_hopper(target) ? kWarp : 0);
  t.stages = is_hopper(target) ? static_cast<int>(std::min<int64_t>(tiles, t.keys < 128 ? 3 : 2)) : 2;
  const auto lay_out = [&] {
    t.inbox_offset = key_panels * 64 * t.query_groups * 128 + t.stages * stage;
    t.barrier_offset = t.inbox_offset + (is_shared_out ? (columns / 16 + 1) * kWarpgroup * groups * 16 : 0);
    t.shared_bytes = t.barrier_offset + 16 + 24 * t.stages;
  };
  lay_out();
  if (t.stages > 2 && t.shared_bytes > half_of_shared_memory(target)) --t.stages;
  lay_out();
  const int registers = 36 + own_keys / 2 + columns / 2 + own_keys / 32 * problem.mask_registers;
  const bool is_smallest = groups == 1 && t.keys == 64;
  if (t.shared_bytes > target.shared_bytes_per_block || (registers > register_limit(t.threads, 1) && !is_smallest)) {
    return std::nullopt;
  }
  const bool shares = t.shared_bytes <= half_of_shared_memory(target) && registers <= register_limit(t.threads, 2);
  t.resident_blocks = shares ? 2 : 1;

  const int64_t blocks = problem.heads * divide_up(problem.queries, int64_t{64} * t.query_groups) * t.cluster;
  const auto turns = static_cast<double>(divide_up(blocks, target.multiprocessors));
  // A warpgroup alone waits for each of its products and for its softmax in turn. Several fill each other's gaps.
  const double products = own_keys * (problem.key_size + columns) / 32.0 * (is_hopper(target) ? 1 : 2.5);
  const double softmax = 5.0 * own_keys + columns;
  const double alone = products + softmax + 350;
  const double together = groups * turns * std::max({0.9 * softmax, products, stage / 40.0 / groups});
  const double waves = shares ? std::ceil(turns / 2) : turns;
  t.cycles = static_cast<double>(tiles) * std::max(alone * waves, together) + 900 * waves +
             (t.cluster > 1      ? 560
              : t.key_groups > 1 ? 50
                                 : 0) *
                 waves +
             (shares ? 0 : 500);
  return t;
}

AttentionTiling choose_tiling(const AttentionProblem& problem, const Target& target) {
  std::vector<AttentionTiling> candidates;
  for (const int query_groups : {1, 2, 3}) {
    for (const int keys : {64, 96, 128, 192, 256}) {
      const auto consider = [&](int key_groups, int cluster) {
        if (const auto tiling = complete({query_groups, key_groups, keys * key_groups, cluster}, problem, target)) {
          candidates.push_back(*tiling);
        }
      };
      consider(1, 1);
      // With more keys, two warpgroups take the registers that the next kernel needs to start beside them.
      if (query_groups == 1 && keys == 64 && problem.keys > keys && (problem.keys <= 2 * keys || !is_hopper(target))) {
        consider(2, 1);
      }
      if (is_hopper(target) && !problem.causal) consider(1, 2);
    }
  }
  return fastest(std::move(candidates));
}

/// decode_attention.cuh explains these.
struct DecodeTiling {
  int threads, cluster, held;
  double cycles;
};

DecodeTiling choose_decode_tiling(int64_t heads, int64_t keys, int size, int lanes, const Target& target) {
  std::vector<DecodeTiling> candidates;
  for (const int threads : {128, 256, 512}) {
    for (int cluster = 1; cluster <= (is_hopper(target) ? 8 : 1); cluster *= 2) {
      const int parts = threads / kWarp * cluster;
      if (threads < size || parts > 32) continue;
      const int64_t each = divide_up(keys, threads / lanes * cluster);
      const auto held = static_cast<int>(std::min<int64_t>(each, threads == 512 ? 4 : 8));
      const auto turns = static_cast<double>(divide_up(each, held));
      const auto crowding =
          static_cast<double>(divide_up(heads * cluster, target.multiprocessors)) * threads / kWarpgroup;
      const double cycles =
          (1 + crowding) * (turns * held * 25 + 120) + 900 * (turns - 1) + 8 * parts + (cluster > 1 ? 300 : 0);
      candidates.push_back({threads, cluster, held, cycles});
    }
  }
  return fastest(std::move(candidates));
}

/// The members with which the kernel writes a new line into both caches.
void add_appending(Problem& problem, KernelWriter& kernel, Value keys, Value values, int width) {
  PlanBuilder& plan = kernel.plan();
  problem.add(Reader(kernel, keys->inputs[1], keys->inputs[1]->shape, width).to_struct("NewKey"));
  problem.add(Reader(kernel, values->inputs[1], values->inputs[1]->shape, width).to_struct("NewValue"));
  add_line_function(problem, kernel, "key_line", keys->inputs[0]);
  add_line_function(problem, kernel, "value_line", values->inputs[0]);
  Value position = without_reshapes(keys->inputs[2]);
  problem.add(formatted("TW_INLINE int64_t position() const {{ return *{}; }}",
                        kernel.pointer(plan.storage(position).buffer, position->dtype)));
  problem.add(
      formatted("TW_INLINE void report_position() const {{ {} }}", kernel.raise(out_of_range_message(keys, 2), "")));
}

}  // namespace

void add_attention(PlanBuilder& plan, const Group& group) {
  Value attention = group.anchor;
  Value keys = attention->inputs[1];
  Value mask = mask_of(attention);
  KernelWriter kernel(plan);
  Problem problem = common_problem(kernel, group);
  int mask_registers = 0;
  const int mask_width = mask != nullptr ? vector_width(keys->dim(2), 2) : 0;
  if (mask != nullptr) {
    Reader reader(kernel, mask, mask->shape, mask_width);
    // A lane's two rows share their loads if all queries have one mask.
    const bool same_for_all =
        mask->is<op::Broadcast>() && (mask->inputs[0]->rank() < 2 || mask->inputs[0]->dim(-2) == 1);
    mask_registers = reader.registers().total() * (same_for_all ? 8 : 16) / mask_width;
    problem.add(reader.to_struct("Mask"));
  } else {
    problem.add("struct Mask {};");
  }
  const AttentionProblem described{(attention->dim(0) * attention->dim(1)).typical(),
                                   attention->dim(2).typical(),
                                   keys->dim(2).typical(),
                                   static_cast<int>(keys->dim(3).value()),
                                   static_cast<int>(attention->dim(3).value()),
                                   mask_registers,
                                   attention->as<op::Attention>()->causal};
  const AttentionTiling t = choose_tiling(described, plan.target());

  problem.constant("kKeySize", described.key_size);
  problem.constant("kValueSize", described.value_size);
  problem.constant("kCausal", described.causal);
  problem.constant("kMaskWidth", mask_width);
  problem.constant("kQueryGroups", t.query_groups);
  problem.constant("kKeyGroups", t.key_groups);
  problem.constant("kKeys", t.keys);
  problem.constant("kStages", t.stages);
  problem.constant("kCluster", t.cluster);
  problem.constant("kInboxOffset", t.inbox_offset);
  problem.constant("kBarrierOffset", t.barrier_offset);
  problem.add(formatted("TW_INLINE Index queries() const {{ return {}; }}", kernel.size(attention->dim(2))));
  constexpr std::array<std::string_view, 3> kNames = {"query", "key", "value"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    Value operand = attention->inputs[i];
    if (!is_hopper(plan.target())) {
      add_line_function(problem, kernel, kNames.at(i), operand);
      continue;
    }
    TensorMap map = tensor_map_of(plan, plan.view_in_memory(operand, operand->shape).value(), operand->shape);
    map.box = {64, i == 0 ? 64 * t.query_groups : t.keys, 1, 1};
    problem.add(formatted("TW_INLINE const TensorMap& {}_map() const {{ return {}; }}", kNames.at(i),
                          kernel.tensor_map(std::move(map))));
  }

  kernel.include("attention");
  const Size blocks =
      attention->dim(0) * attention->dim(1) * ceil_div(attention->dim(2), 64 * t.query_groups) * t.cluster;
  Launch launch{blocks, t.threads, t.shared_bytes, t.cluster, t.resident_blocks};
  kernel.finish("attention",
                formatted("  const {} p{{arguments}};\n  Attention(p).run();\n", kernel.add_problem(problem)), launch,
                formatted("{} on {} keys, {}x{} tiles, split {}x{}", to_string(attention->shape), keys->dim(2),
                          64 * t.query_groups, t.keys, t.cluster, t.key_groups));
}

void add_decode_attention(PlanBuilder& plan, const Group& group) {
  Value attention = group.anchor;
  Value query = attention->inputs[0];
  Value keys = attention->inputs[1];
  Value values = attention->inputs[2];
  Value mask = mask_of(attention);
  const int width = 16 / byte_size(attention->dtype);
  const auto size = static_cast<int>(attention->dim(3).value());
  const auto lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(size / width)));
  const Size heads = attention->dim(0) * attention->dim(1);
  const DecodeTiling t = choose_decode_tiling(heads.typical(), keys->dim(2).typical(), size, lanes, plan.target());

  KernelWriter kernel(plan);
  Problem problem = common_problem(kernel, group);
  problem.constant("kSize", size);
  problem.constant("kLanes", lanes);
  problem.constant("kThreads", t.threads);
  problem.constant("kCluster", t.cluster);
  problem.constant("kHeld", t.held);
  problem.constant("kAppends", group.appends);
  problem.constant("kHasMask", mask != nullptr);
  problem.add(Reader(kernel, query, query->shape, width).to_struct("Query"));
  problem.add(Reader(kernel, group.appends ? keys->inputs[0] : keys, keys->shape, width).to_struct("Key"));
  problem.add(Reader(kernel, group.appends ? values->inputs[0] : values, values->shape, width).to_struct("Value"));
  if (group.appends) {
    add_appending(problem, kernel, keys, values, width);
  } else {
    problem.add("struct NewKey {};\nstruct NewValue {};");
  }
  bool mask_is_early = true;
  if (mask != nullptr) {
    Reader reader(kernel, mask, mask->shape, 1);
    mask_is_early = reader.is_early();
    problem.add(reader.to_struct("Mask"));
  }
  problem.constant("kMaskIsEarly", mask_is_early);

  kernel.include("decode_attention");
  const int slots = t.threads / kWarp * t.cluster * (size / 4 + 1);
  Launch launch{heads * t.cluster, t.threads, 16 + 16 * slots, t.cluster};
  kernel.finish("attention_decode",
                formatted("  const {} p{{arguments}};\n  DecodeAttention(p).run();\n", kernel.add_problem(problem)),
                launch,
                formatted("{} on {} keys, {} blocks of {} threads hold {} each", to_string(attention->shape),
                          keys->dim(2), t.cluster, t.threads, t.held));
}

}  // namespace tensorweld::cuda
