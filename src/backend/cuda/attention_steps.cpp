// Attention, on the tensor cores, without them, and for a lone query.
#include <bit>
#include <cmath>

#include "backend/cuda/attention_mask.h"
#include "backend/cuda/attention_tiling.h"
#include "backend/cuda/candidates.h"
#include "backend/cuda/emitter.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "ops/builder.h"
#include "passes/patterns.h"

namespace tensorweld::cuda {
namespace {

/// Adds `name(batch, head, line)`, which gives the address of a line of a value in memory.
void add_line_function(Problem& problem, KernelWriter& kernel, std::string_view name, Value value) {
  const StridedView view = kernel.plan().view_in_memory(value, value->shape).value();
  kernel.reach(view.base->elements());
  problem.add(
      formatted("TW_INLINE auto* {}(Index batch, Index head, Index line) const {{\n  return {} + ({} + batch * {} "
                "+ head * {} + line * {});\n}}",
                name, kernel.pointer(kernel.plan().storage(view.base).buffer, value->dtype), kernel.size(view.offset),
                kernel.size(view.strides[0]), kernel.size(view.strides[1]), kernel.size(view.strides[2])));
}

/// Adds `name_map(is_last)`, for copies of `lines` lines of one of a head's panels.
void add_map_function(Problem& problem, KernelWriter& kernel, std::string_view name, Value value, int lines) {
  TensorMap map = tensor_map_of(kernel.plan(), kernel.plan().view_in_memory(value, value->shape).value(), value->shape);
  const auto of_width = [&](int width) {
    map.box = {width, lines, 1, 1};
    map.swizzle = 2 * width;
    return kernel.tensor_map(map);
  };
  const auto size = static_cast<int>(value->dim(3).value());
  const std::string last = of_width(last_panel_width(size));
  problem.add(formatted("TW_INLINE const TensorMap& {}_map(bool is_last) const {{ return is_last ? {} : {}; }}", name,
                        last, size > 64 && last_panel_width(size) < 64 ? of_width(64) : last));
}

/// What all kernels' problems have.
Problem common_problem(KernelWriter& kernel, const Group& group) {
  Value attention = group.anchor;
  Value keys = attention->inputs[1];
  kernel.describe(group);
  Problem problem;
  problem.add(formatted("using Element = {};", device_type(attention->dtype)));
  problem.add(formatted("static constexpr float kScale = {};", float_literal(attention->as<op::Attention>()->scale)));
  problem.constant("kHeadsPerKey", exact_div(attention->dim(1), keys->dim(1))->value());
  problem.constant("kMaskIsAdded", mask_of(attention) != nullptr && mask_of(attention)->dtype != DType::Bool);
  kernel.add_size(problem, "heads", attention->dim(1));
  kernel.add_size(problem, "keys", keys->dim(2));
  Builder b(kernel.plan().program().graph());
  const Shape side_by_side = {attention->dim(0), attention->dim(2), attention->dim(1), attention->dim(3)};
  add_line_function(problem, kernel, "output",
                    group.root == attention ? attention : b.swap_axes(b.reshape(group.root, side_by_side), 1, 2));
  return problem;
}

/// decode_attention.cuh explains these.
struct DecodeTiling {
  int threads, cluster, held;
  double cycles;

  std::string to_string() const { return formatted("{} blocks of {} threads hold {} each", cluster, threads, held); }
};

std::vector<DecodeTiling> decode_tilings(int64_t heads, int64_t keys, int size, int lanes, const Target& target) {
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
      // Fitted to whole decoders, in which each doubling of a cluster costs about as much as a further turn.
      const double gathering = cluster > 1 ? 850 * std::log2(cluster) - 350 : 0;
      const double cycles = (1 + crowding) * (turns * held * 25 + 120) + 900 * (turns - 1) + 8 * parts + gathering;
      candidates.push_back({threads, cluster, held, cycles});
    }
  }
  return candidates;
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

void add_query_sizes(Problem& problem, KernelWriter& kernel, Value attention) {
  problem.constant("kKeySize", attention->inputs[1]->dim(3).value());
  problem.constant("kValueSize", attention->dim(3).value());
  problem.constant("kCausal", attention->as<op::Attention>()->causal);
  kernel.add_size(problem, "queries", attention->dim(2));
}

/// The step for where `serves` is 1, tuned for `keys_length` keys.
void add_attention_step(PlanBuilder& plan, const Group& group, int64_t keys_length, const Size& serves) {
  Value attention = group.anchor;
  Value keys = attention->inputs[1];
  KernelWriter kernel(plan);
  Problem problem = common_problem(kernel, group);
  const MaskUse mask = add_mask(problem, kernel, attention, keys_length);
  const bool causal = attention->as<op::Attention>()->causal;
  const int64_t queries =
      std::max<int64_t>(attention->dim(2) == keys->dim(2) ? keys_length : plan.typical(attention->dim(2)), 1);
  const int64_t all_queries = plan.typical(element_count(std::span(attention->shape).first(3)));
  const AttentionProblem described{std::max(all_queries / queries, plan.typical(attention->dim(1))),
                                   queries,
                                   keys_length,
                                   static_cast<int>(keys->dim(3).value()),
                                   static_cast<int>(attention->dim(3).value()),
                                   mask.registers,
                                   mask.is_packed,
                                   causal || (mask.has_spans && mask.varies_by_query),
                                   plan.live_rows && plan.live_rows->padding->masked.contains(attention)};
  // Made-up inputs would hide other keys than real ones do.
  const AttentionTiling t =
      plan.choose(mask.has_spans ? "" : described.to_string(), attention_tilings(described, plan.target()), serves);

  add_query_sizes(problem, kernel, attention);
  const auto scaling = std::ranges::find_if(group.epilogue, [](Value node) { return node->is(Function::Mul); });
  problem.getter("float", "output_factor",
                 scaling == group.epilogue.end()
                     ? "1"
                     : "*" + kernel.pointer(dense_buffer(plan, unbroadcast((*scaling)->inputs[1])), DType::Float32));
  problem.constant("kQueryGroups", t.query_groups);
  problem.constant("kKeyGroups", t.key_groups);
  problem.constant("kKeys", t.keys);
  problem.constant("kIsPersistent", t.is_persistent);
  problem.constant("kIsPadded", described.is_padded);
  problem.constant("kSkipsQueries", described.is_padded && plan.live_rows->padding->partial.contains(attention));
  if (described.is_padded)
    problem.getter("const int*", "extents", kernel.pointer(plan.live_rows->extents, DType::Int32));
  problem.constant("kStages", t.stages);
  problem.constant("kCluster", t.cluster);
  problem.constant("kGroupRegisters", t.group_registers);
  problem.constant("kFeedRegisters", kFeedRegisters);
  problem.constant("kInboxOffset", t.inbox_offset);
  problem.constant("kBarrierOffset", t.barrier_offset);
  constexpr std::array<std::string_view, 3> kNames = {"query", "key", "value"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    Value operand = attention->inputs[i];
    if (!is_hopper(plan.target())) {
      add_line_function(problem, kernel, kNames.at(i), operand);
      continue;
    }
    add_map_function(problem, kernel, kNames.at(i), operand,
                     i == 0                          ? 64 * t.query_groups
                     : i == 2 && described.is_padded ? kRowGroup
                                                     : t.keys);
  }

  kernel.include("attention");
  const Size parts = attention->dim(0) * attention->dim(1) * ceil_div(attention->dim(2), 64 * t.query_groups);
  const Size blocks =
      t.is_persistent ? min(parts, plan.target().multiprocessors * t.resident_blocks) : parts * t.cluster;
  kernel.add_size(problem, "parts", parts);
  kernel.add_size(problem, "blocks", blocks);
  problem.getter("bool", "runs_backward", t.is_persistent ? kernel.turn_round() : "false");
  kernel.finish("attention", kernel.run("Attention", problem),
                {blocks, t.threads, t.shared_bytes, t.cluster, t.resident_blocks, serves},
                formatted("{} on {} keys, {}", to_string(attention->shape), keys->dim(2), t.to_string()));
}

int64_t typical_keys(const PlanBuilder& plan, const Group& group) {
  return std::max<int64_t>(plan.typical(group.anchor->inputs[1]->dim(2)), 1);
}

void add_tiled_attention(PlanBuilder& plan, const Group& group) {
  const Size& keys = group.anchor->inputs[1]->dim(2);
  // A variant fixes about how many tokens there are, but not whether in few long sequences or many short ones.
  if (keys.is_constant() || plan.variant().serves == 1)
    return add_attention_step(plan, group, typical_keys(plan, group), 1);
  constexpr std::array<int64_t, 4> kEdges = {-1, 64, 192, Size::kUnbounded};
  constexpr std::array<int64_t, 3> kLengths = {64, 128, 512};
  for (size_t i = 0; i < kLengths.size(); ++i) {
    if (kEdges.at(i) >= keys.max() || kEdges.at(i + 1) < keys.min()) continue;
    const Size serves = is_within(keys, kEdges.at(i), kEdges.at(i + 1));
    add_attention_step(plan, group,
                       serves.typical() == 1 ? std::max<int64_t>(keys.typical(), 1)
                                             : std::clamp(kLengths.at(i), keys.min(), keys.max()),
                       serves);
  }
}

void add_plain_attention(PlanBuilder& plan, const Group& group) {
  constexpr int kWarps = 8;
  Value attention = group.anchor;
  const auto blocks = [&](int rows) {
    return attention->dim(0) * attention->dim(1) * ceil_div(attention->dim(2), kWarps * rows);
  };
  // More rows a warp read shared memory less often, but must fill the GPU and be filled themselves.
  int rows = 8;
  while (rows > 2 && (plan.typical(blocks(rows)) < plan.target().multiprocessors ||
                      plan.typical(blocks(rows)) == plan.typical(blocks(rows / 2)) ||
                      plain_attention_shared_bytes(*attention, kWarps * rows) > plan.target().shared_bytes_per_block)) {
    rows /= 2;
  }

  KernelWriter kernel(plan);
  Problem problem = common_problem(kernel, group);
  add_query_sizes(problem, kernel, attention);
  problem.constant("kWarps", kWarps);
  problem.constant("kRows", rows);
  problem.constant("kColumns", std::bit_ceil<uint64_t>(divide_up(attention->dim(3).value(), kWarp)));
  constexpr std::array<std::string_view, 3> kNames = {"Query", "Key", "Value"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    problem.add(
        Reader(kernel, attention->inputs[i], attention->inputs[i]->shape, 4).to_struct(kNames.at(i), DType::Float32));
  }
  Value mask = mask_of(attention);
  problem.constant("kHasMask", mask != nullptr);
  problem.add(mask != nullptr ? Reader(kernel, mask, mask->shape, 1).to_struct("Mask") : "struct Mask {};");
  kernel.include("plain_attention");
  Geometry launch{blocks(rows), kWarps * kWarp, plain_attention_shared_bytes(*attention, kWarps * rows)};
  launch.resident_blocks = attention->dim(3).value() <= 64 ? 2 : 1;
  kernel.finish("attention_plain", kernel.run("PlainAttention", problem), launch,
                formatted("{} on {} keys, {}x64 tiles", to_string(attention->shape), attention->inputs[1]->dim(2),
                          kWarps * rows));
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
  // A made-up position would hide other keys than real ones do.
  const DecodeTiling t =
      plan.choose("", decode_tilings(plan.typical(heads), typical_keys(plan, group), size, lanes, plan.target()));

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
  Geometry launch{heads * t.cluster, t.threads, 16 + 16 * slots, t.cluster};
  kernel.finish("attention_decode", kernel.run("DecodeAttention", problem), launch,
                formatted("{} on {} keys, {}", to_string(attention->shape), keys->dim(2), t.to_string()));
}

}  // namespace

void add_attention(PlanBuilder& plan, const Group& group) {
  std::vector<Step>& steps = plan.plan().steps;
  const size_t first = steps.size();
  if (group.family == Family::Attention) add_tiled_attention(plan, group);
  if (group.family == Family::PlainAttention) add_plain_attention(plan, group);
  if (group.family == Family::DecodeAttention) add_decode_attention(plan, group);

  // The kernels need a key. For a call without any, another step gives zeros.
  const Size has_keys = min(group.anchor->inputs[1]->dim(2), 1);
  if (has_keys == 1) return;
  for (Step& step : std::span(steps).subspan(first)) step.grid[2] *= has_keys;
  Builder b(plan.program().graph());
  const Job zeros = copy_job(b.full(group.root->shape, 0.0, group.root->dtype), plan.storage(group.root).buffer);
  add_jobs(plan, {&zeros, 1});
  steps.back().grid[2] = 1 - has_keys;
}

}  // namespace tensorweld::cuda
