// Matmuls on the tensor cores, and the plain ones.
#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "backend/cuda/candidates.h"
#include "backend/cuda/epilogue.h"
#include "backend/cuda/matmul_operands.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "ops/builder.h"

namespace tensorweld::cuda {
namespace {

int moment_parts(PlanBuilder& plan, const Group& group) {
  return group.row_moments != nullptr ? plan.storage(group.row_moments).parts : 0;
}

int result_instructions(const Group& group) {
  int instructions = group.side_result != nullptr ? 6 : 2;
  for (Value node : group.nodes) {
    const auto* map = node->as<op::Map>();
    if (map != nullptr && node->rank() > 0 && node->dim(-1) != 1)
      instructions += info(map->function).domain == Domain::Float ? 9 : 1;
  }
  return instructions;
}

bool skips_rows(const PlanBuilder& plan, const Group& group, const std::optional<StagedInput>& staged) {
  if (!plan.live_rows || !staged || !staged->is_one_matrix()) return false;
  const Padding& padding = *plan.live_rows->padding;
  // An epilogue that fills the hidden rows, or moves them, must run on all.
  const auto keeps_rows = [&](Value node) {
    return node->is_view() ? !node->is<op::Transpose>() : padding.partial.contains(node);
  };
  return padding.can_skip_rows_of(group.anchor) && std::ranges::all_of(group.epilogue, keeps_rows);
}

MatmulProblem describe_problem(PlanBuilder& plan, const Group& group, const MatmulShape& shape,
                               const std::optional<StagedInput>& staged, const std::optional<StagedWeights>& weights) {
  const DType dtype = group.anchor->inputs[0]->dtype;
  // The accessors are written once for nothing, to count their registers.
  KernelWriter scratch(plan);
  const int cell = 16 / byte_size(dtype);
  const int depth_width = vector_width(shape.depth, cell);
  const int width = epilogue_width(group, 8);
  const Reader input(scratch, group.anchor->inputs[0], {shape.batch, shape.rows, shape.depth}, depth_width);
  const Epilogue output(scratch, group, width);
  Value right = group.anchor->inputs[1];
  Size bytes = bytes_of(group.root) + (right->stage != Stage::Call ? bytes_of(right) : 0);
  for (Value operand : std::set(group.operands.begin(), group.operands.end())) bytes += bytes_of(operand);
  const bool skips = skips_rows(plan, group, staged);
  // About half of a padded batch is padding.
  const int64_t share = skips ? 2 : 1;
  return {.batch = plan.typical(shape.batch),
          .rows = std::max<int64_t>(plan.typical(shape.rows) / share, 1),
          .depth = units_of(shape.depth.value(), dtype),
          .columns = shape.columns.value(),
          .is_float32 = dtype == DType::Float32,
          .terms = dtype == DType::Float32 && !allows_tf32(*group.anchor) ? 2 : 1,
          .can_stage = staged.has_value(),
          .weight_source = weights ? weights->source() : WeightSource::Packed,
          .input_registers = input.registers().total() * cell / depth_width,
          .column_registers = output.registers().early * 8 / width,
          .output_registers = output.registers().late * 8 / width,
          .result_instructions = result_instructions(group),
          .widest_run = byte_size(group.root->dtype) >= 4 ? 4 : 8,
          .memory_bytes = static_cast<double>(plan.typical(bytes)) / static_cast<double>(share),
          .moment_parts = moment_parts(plan, group),
          .weights_are_early = weights ? weights->is_early() : group.anchor->inputs[1]->stage != Stage::Call,
          .skips_rows = skips,
          .writes_moments = group.side_result != nullptr,
          .tiles_divide =
              std::gcd(group.side_result != nullptr ? shape.columns.value() : 0, weights ? weights->tiles_divide() : 0),
          .shared_bytes_before = plan.shared_bytes_before(),
          .patches = staged ? std::nullopt : describe_patches(plan, *group.anchor)};
}

/// A tiling and its packed weights. Variants share one copy of the weights if they can, and kernels where that costs
/// little.
std::pair<MatmulTiling, WeightLayout> choose_tiling(PlanBuilder& plan, Value matmul, const MatmulProblem& problem) {
  std::vector<MatmulTiling> candidates = matmul_tilings(problem, plan.target());
  const auto precedent = plan.program().precedents.find(matmul);
  const bool has_precedent = precedent != plan.program().precedents.end();
  const auto can_share = [&](const MatmulTiling& tiling) {
    return problem.weight_source == WeightSource::Packed && has_precedent && !tiling.takes_patches() &&
           precedent->second.layout.serves(tiling.layout(problem), problem);
  };
  // A convolution that can take patches has so few outputs that further copies cost little.
  if (!problem.patches && std::ranges::any_of(candidates, can_share)) std::erase_if(candidates, std::not_fn(can_share));
  for (MatmulTiling& tiling : candidates) {
    if (has_precedent && std::ranges::count(precedent->second.tilings, tiling.to_string()) > 0) tiling.cycles *= 0.96;
  }
  const MatmulTiling tiling = plan.choose(problem.to_string(), std::move(candidates));
  const WeightLayout layout = can_share(tiling) ? precedent->second.layout : tiling.layout(problem);
  plan.program().precedents.try_emplace(matmul, layout).first->second.tilings.push_back(tiling.to_string());
  return {tiling, layout};
}

void add_constants(Problem& problem, const MatmulTiling& t) {
  problem.constant("kStagesInput", t.stages_input);
  problem.constant("kRowGroups", t.row_groups);
  problem.constant("kColumns", t.columns);
  problem.constant("kCluster", t.cluster);
  problem.constant("kChunk", t.chunk);
  problem.constant("kRounds", t.rounds);
  problem.constant("kStages", t.stages);
  problem.constant("kWeightsAreResident", t.weights_are_resident);
  problem.constant("kBarrierOffset", t.barrier_offset);
  if (t.is_persistent()) {
    problem.constant("kTeams", t.teams);
    problem.constant("kRowBlocks", t.row_blocks);
    problem.constant("kBand", t.band);
    problem.constant("kTeamRegisters", t.team_registers);
    problem.constant("kFeedRegisters", t.feed_registers);
  } else {
    problem.constant("kDepthGroups", t.depth_groups);
    problem.constant("kAhead", t.ahead);
    problem.constant("kParts", t.parts);
    problem.constant("kSharers", t.sharers);
    problem.constant("kInboxOffset", t.inbox_offset);
    problem.constant("kInboxDisplacedRounds", t.inbox_displaced_rounds);
  }
}

void add_direct_input(Problem& problem, KernelWriter& kernel, const Node& matmul, const MatmulTiling& tiling) {
  const MatmulShape shape(matmul);
  Value input = matmul.inputs[0];
  const int64_t depth = elements_of(tiling.padded_depth(), input->dtype);
  Builder b(kernel.plan().program().graph());
  b.set_layer(matmul.layer);
  Value padded = b.pad(input, b.scalar(0.0, input->dtype), -1, 0, depth - shape.depth);
  problem.add(Reader(kernel, padded, {shape.batch, shape.rows, depth}, 16 / byte_size(input->dtype))
                  .to_struct("Input", input->dtype));
}

void add_epilogue(Problem& problem, KernelWriter& kernel, const Group& group, const MatmulTiling& tiling, int run) {
  PlanBuilder& plan = kernel.plan();
  const MatmulShape shape(*group.anchor);
  const int width = epilogue_width(group, std::min(tiling.run, run));
  problem.constant("kRun", run);
  problem.constant("kOutputWidth", width);
  problem.constant("kEarlyVectors", tiling.early_runs * tiling.run / width);
  problem.constant("kVectorsAhead", tiling.runs_ahead * tiling.run / width);
  problem.constant("kMomentParts", moment_parts(plan, group));
  problem.constant("kWritesMoments", group.side_result != nullptr);
  if (group.row_moments != nullptr) {
    problem.getter("const float*", "row_moments",
                   kernel.pointer(plan.storage(group.row_moments).buffer, DType::Float32));
  }
  problem.add(Epilogue(kernel, group, width).to_struct());
  if (group.side_result != nullptr) {
    const auto parts = static_cast<int>(shape.columns.value() / tiling.columns);
    const Buffer buffer = plan.temporary(shape.batch * shape.rows * parts * 2 * byte_size(DType::Float32));
    plan.assign(group.side_result, {buffer, false, parts});
    problem.getter("float*", "moments", kernel.pointer(buffer, DType::Float32));
  }
}

}  // namespace

void add_matmul(PlanBuilder& plan, const Group& group) {
  const Node& matmul = *group.anchor;
  const MatmulShape shape(matmul);
  const std::optional<StagedInput> staged = StagedInput::of(plan, matmul.inputs[0], shape);
  std::optional<StagedWeights> weights;
  if (staged && matmul.inputs[1]->stage == Stage::Call && byte_size(matmul.inputs[1]->dtype) < 4)
    weights.emplace(plan, group);
  const MatmulProblem described = describe_problem(plan, group, shape, staged, weights);
  const auto [tiling, layout] = choose_tiling(plan, group.anchor, described);

  const bool skips = described.skips_rows && tiling.is_persistent();

  KernelWriter kernel(plan);
  kernel.describe(group);
  Problem problem;
  problem.add(formatted("using Element = {};", device_type(matmul.inputs[0]->dtype)));
  problem.add(formatted("using Sum = {};", device_type(compute_type(matmul.dtype))));
  add_constants(problem, tiling);
  add_sizes(problem, kernel, group);
  problem.constant("kIsBatched", shape.batch != 1);
  kernel.add_size(problem, "batches", shape.batch);
  if (weights) {
    weights->describe(problem, kernel, layout.run);
  } else {
    add_packed_weights(problem, kernel, matmul, layout);
  }
  problem.constant("kShiftsBack", tiling.stages_input && !skips);
  if (tiling.takes_patches()) {
    add_patches(problem, kernel, described.patches->window, tiling);
  } else if (tiling.stages_input) {
    staged->describe(problem, kernel, skips ? kRowGroup : tiling.rows(), tiling.chunk);
    problem.add("struct Input {};");
  } else {
    add_direct_input(problem, kernel, matmul, tiling);
  }
  add_epilogue(problem, kernel, group, tiling, layout.run);

  const Size row_tiles = ceil_div(shape.rows, tiling.cluster_rows());
  Size blocks = shape.batch * row_tiles * divide_up(shape.columns.value(), tiling.columns) * tiling.cluster_blocks();
  if (tiling.takes_patches()) blocks = described.patches->window.tiles(tiling.patch_lines, tiling.patch_runs);
  problem.constant("kWeightsAreEarly", described.weights_are_early);
  if (tiling.most_blocks > 0) {
    blocks = min(blocks, tiling.most_blocks);
    kernel.add_size(problem, "blocks", blocks);
    problem.constant("kSkipsRows", skips);
    if (skips) problem.getter("const int*", "live_groups", kernel.pointer(plan.live_rows->groups, DType::Int32));
    problem.getter("bool", "runs_backward", kernel.turn_round());
  } else {
    // The groups of a convolution lie side by side in each pixel.
    problem.constant("kBatchesAreNeighbours",
                     !tiling.stages_input && without_views(matmul.inputs[0])->is<op::Unfold>());
    problem.constant("kSharesWeights", tiling.sharers > 1 || 2 * described.rows < described.columns);
    problem.constant("kWeightsAreReadOnce", described.weights_are_early && plan.typical(row_tiles) <= 4 &&
                                                plan.program().weights_outgrow_l2());
  }
  struct Names {
    std::string_view header, kernel, type;
  };
  const Names names = tiling.takes_patches()   ? Names{"patch_convolution", "matmul_patches", "PatchConvolution"}
                      : tiling.is_persistent() ? Names{"persistent_matmul", "matmul_persistent", "PersistentMatmul"}
                                               : Names{"matmul", "matmul", "Matmul"};
  kernel.include(names.header);
  kernel.finish(names.kernel, kernel.run(names.type, problem),
                {blocks, tiling.threads, tiling.shared_bytes, tiling.cluster_blocks(), tiling.resident_blocks},
                formatted("{}x{}x{}, {}{}", shape.batch * shape.rows, shape.columns, shape.depth, tiling.to_string(),
                          skips ? ", live rows" : ""));
}

void add_plain_matmul(PlanBuilder& plan, const Group& group) {
  const MatmulShape shape(*group.anchor);
  const DType sum = compute_type(group.anchor->dtype);
  const auto blocks = [&](int tile) {
    return shape.batch * ceil_div(shape.rows, tile) * ceil_div(shape.columns, tile);
  };
  // Large tiles read shared memory half as often, but must fill the GPU and be filled themselves.
  const int64_t large_blocks = plan.typical(blocks(2 * kPlainTile));
  const bool large = byte_size(sum) == 4 && 4 * large_blocks >= int64_t{3} * plan.target().multiprocessors &&
                     3 * large_blocks < plan.typical(blocks(kPlainTile));
  const int tile = large ? 2 * kPlainTile : kPlainTile;
  const int width = epilogue_width(group, 4);
  const int left_width = vector_width(shape.depth, 4);
  const int right_width = vector_width(shape.columns, 4);

  KernelWriter kernel(plan);
  kernel.describe(group);
  Problem problem;
  problem.add(formatted("using Sum = {};", device_type(sum)));
  problem.constant("kRepeats", tile / kPlainTile);
  problem.constant("kLeftWidth", left_width);
  problem.constant("kRightWidth", right_width);
  problem.constant("kWidth", width);
  add_sizes(problem, kernel, group);
  kernel.add_size(problem, "depth", shape.depth);
  problem.add(
      Reader(kernel, group.anchor->inputs[0], {shape.batch, shape.rows, shape.depth}, left_width).to_struct("Left"));
  problem.add(Reader(kernel, group.anchor->inputs[1], {shape.batch, shape.depth, shape.columns}, right_width)
                  .to_struct("Right"));
  problem.add(Epilogue(kernel, group, width).to_struct());
  kernel.include("plain_matmul");
  Geometry launch{blocks(tile), 256, 4 * 16 * (tile + 4) * byte_size(sum)};
  launch.resident_blocks = 2;
  kernel.finish("matmul_plain", kernel.run("PlainMatmul", problem), launch,
                formatted("{0}x{1}x{2}, {3}x{3} tiles", shape.batch * shape.rows, shape.columns, shape.depth, tile));
}

}  // namespace tensorweld::cuda
