#include "backend/cuda/lower.h"

#include <algorithm>

#include "backend/cuda/quantized.h"
#include "backend/cuda/rewrites.h"
#include "backend/cuda/schedule.h"
#include "backend/cuda/steps.h"
#include "base/log.h"
#include "base/process.h"
#include "ir/printer.h"
#include "ops/composites.h"
#include "passes/passes.h"

namespace tensorweld::cuda {
namespace {

/// A value, and the buffer that must hold it when the plan ends.
using Result = std::pair<Value, Buffer>;

void add_task(PlanBuilder& plan, const Task& task, const Fusion& fusion) {
  if (task.anchored == nullptr) return add_jobs(plan, task.jobs);
  const Group& group = *task.anchored;
  switch (group.family) {
    case Family::Matmul: return add_matmul(plan, group);
    case Family::Matvec: return add_matvec(plan, group);
    case Family::PlainMatmul: return add_plain_matmul(plan, group);
    case Family::Attention:
    case Family::PlainAttention:
    case Family::DecodeAttention: return add_attention(plan, group);
    case Family::Solo: return add_solo(plan, group);
    default: return add_scatter(plan, group, fusion.in_place.contains(group.anchor));
  }
}

void trace_stores(PlanBuilder& plan, const Task& task, size_t step, std::vector<Store>& stores) {
  const auto add = [&](Value value) {
    if (value == nullptr || !plan.has_storage(value)) return;
    const Storage& storage = plan.storage(value);
    stores.push_back({storage.parts == 0 ? value : nullptr, storage.buffer, step});
  };
  if (task.anchored != nullptr) std::ranges::for_each(std::array{task.anchored->root, task.anchored->side_result}, add);
  for (const Job& job : task.jobs) {
    if (job.copy_to) stores.push_back({nullptr, *job.copy_to, step});
    if (!job.copy_to) std::ranges::for_each(std::array{job.group.root, job.group.side_result}, add);
  }
}

std::vector<Store> build_plan(ProgramBuilder& program, Phase phase, const Fusion& fusion,
                              const std::vector<Result>& results, const Variant& variant = {},
                              const std::optional<Padding>& padding = {}) {
  PlanBuilder plan(program, phase, fusion, variant);
  if (padding && plan.typical(padding->mask->elements()) >= kLeastPaddedTokens) add_live_rows(plan, *padding);
  Schedule schedule(plan, fusion);
  for (Value scatter : fusion.in_place) plan.assign(scatter, {program.given(scatter->inputs[0])});

  // A kernel writes a result straight to its place if it can. The rest are copied at the end: first the outputs, and
  // only then the updates, since an output may be an input's old contents.
  std::vector<Job> updates;
  const size_t end = schedule.tasks().size();
  for (const auto& [result, buffer] : results) {
    Value value = without_reshapes(result);
    if (result->elements() == 0) continue;
    if (buffer.space == Buffer::Space::Input) {
      if (!fusion.in_place.contains(value) || plan.storage(value).buffer != buffer) {
        updates.push_back(copy_job(value, buffer));
      }
    } else if (fusion.stored.contains(value) && !plan.has_storage(value)) {
      plan.assign(value, {buffer});
    } else {
      schedule.add(copy_job(value, buffer), end);
    }
  }
  for (Job& update : updates) {
    // An input that moves to another input goes by way of a temporary, as its own update may come first.
    if (!update.group.root->is<op::Input>()) continue;
    const Buffer held = plan.temporary(bytes_of(update.group.root));
    schedule.add(copy_job(update.group.root, held), end);
    update.copy_from = held;
  }
  const size_t after_outputs = schedule.tasks().size();
  for (Job& update : updates) schedule.add(std::move(update), after_outputs);

  std::vector<Store> stores;
  size_t wave_start = 0;
  for (const Task& task : schedule.tasks()) {
    InterruptionScope::poll();
    const size_t before = plan.plan().steps.size();
    if (!task.joins_previous) wave_start = before;
    // Some tasks have no step.
    plan.next_step_joins = wave_start < before;
    add_task(plan, task, fusion);
    // Which of its steps is the last to run depends on the sizes.
    for (size_t step = before; step < plan.plan().steps.size(); ++step) trace_stores(plan, task, step, stores);
  }
  return stores;
}

std::vector<Value> values_of(const std::vector<Result>& results) {
  std::vector<Value> values;
  for (const auto& [value, buffer] : results) {
    if (value->elements() != 0) values.push_back(value);
  }
  return values;
}

std::vector<Result> results_of(const Graph& graph) {
  std::vector<Result> results;
  for (const Graph::Named& output : graph.outputs()) {
    results.emplace_back(output.value, Buffer{Buffer::Space::Output, static_cast<int>(results.size())});
  }
  for (const auto& [input, value] : graph.updates()) {
    if (value != input) results.emplace_back(value, Buffer{Buffer::Space::Input, input->as<op::Input>()->index});
  }
  return results;
}

/// What no kernel needs as shared memory serves as L1, on which scattered reads depend.
int carveout_for(const Program& program) {
  constexpr int64_t kMostBlocks = 16;
  int most = 0;
  for (const Kernel& kernel : program.kernels) most = std::max(most, kernel.shared_bytes);
  const int64_t bytes = kMostBlocks * (most + kReservedSharedBytes);
  return static_cast<int>(
      std::min<int64_t>(divide_up(100 * bytes, program.target.shared_bytes_per_multiprocessor), 100));
}

/// Expands the composites that no kernel takes, and fuses the call.
Fusion expand_and_fuse(Graph& graph, const Target& target) {
  PassRunner run(graph);
  Fusion fusion;
  const auto stays = [&](const Node& node) {
    if (node.is<op::Attention>()) return attention_family(node, target).has_value();
    if (node.is<op::Moments>()) return node.stage == Stage::Call && !fusion.stray_moments.contains(&node);
    return !is_composite(node);
  };
  while (true) {
    run("expand_composites", [&](const Graph& g) { return expand_composites(g, stays, /*rounds_weights=*/true); });
    fusion = {};
    run("remove_empty_tensors", remove_empty_tensors);
    run("cut_varying_matmuls", [&](const Graph& g) { return cut_varying_matmuls(g, target); });
    run("split_plain_matmuls", [&](const Graph& g) { return split_plain_matmuls(g, target); });
    run("split_long_reductions", [&](const Graph& g) { return split_long_reductions(g, target); });
    run("simplify", simplify);
    // Simplifying can leave a composite with operands that are all known at load.
    if (!std::ranges::all_of(graph.nodes(), [&](Value node) { return stays(*node); })) continue;
    fusion = fuse(graph, values_of(results_of(graph)), Phase::Call, target);
    if (fusion.stray_moments.empty()) return fusion;
  }
}

}  // namespace

Program lower(Graph graph, const Target& target) {
  Choices choices;
  return lower(std::move(graph), target, choices);
}

Program lower(Graph graph, const Target& target, Choices& choices) {
  std::vector<Store> stores;
  return lower_and_trace(graph, target, choices, stores);
}

Program lower_and_trace(Graph& graph, const Target& target, Choices& choices, std::vector<Store>& stores) {
  PassRunner run(graph);
  run("remove_empty_tensors", remove_empty_tensors);
  run("split_wide_concats", split_wide_concats);
  run("rewrite_quantized_products", [&](const Graph& g) { return rewrite_quantized_products(g, target); });
  run("unfold_windows", unfold_windows);
  run("merge_added_matmuls", [&](const Graph& g) { return merge_added_matmuls(g, target); });
  run("merge_matmuls_by_inputs", [&](const Graph& g) { return merge_matmuls_by_inputs(g, target); });
  run("widen_combining_scatters", widen_combining_scatters);
  run("pad_heads", pad_heads);
  run("split_wide_heads", [&](const Graph& g) { return split_wide_heads(g, target); });
  run("stack_shared_heads", [&](const Graph& g) { return stack_shared_heads(g, target); });
  if (is_hopper(target)) {
    if (Graph chosen = choose_masked_zeros(graph); find_padding(chosen)) graph = std::move(chosen);
  }
  run("fold_normalizations", [&](const Graph& g) { return fold_normalizations(g, target); });
  run("merge_biases", merge_biases);
  const Fusion fusion = expand_and_fuse(graph, target);
  if (log_enabled(Level::Debug)) log_debug("the graph for CUDA:\n{}", to_string(graph));

  ProgramBuilder program(graph, target, choices);
  const std::optional<Padding> padding = is_hopper(target) ? find_padding(graph) : std::nullopt;
  for (const Variant& variant : variants_of(fusion)) {
    std::ranges::move(build_plan(program, Phase::Call, fusion, results_of(graph), variant, padding),
                      std::back_inserter(stores));
  }
  const std::vector<Result> prepared = program.prepared();
  build_plan(program, Phase::Preparation, fuse(graph, values_of(prepared), Phase::Preparation, target), prepared);
  program.program().shared_carveout = carveout_for(program.program());
  return std::move(program.program());
}

}  // namespace tensorweld::cuda
