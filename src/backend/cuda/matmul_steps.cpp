// Matmuls on the tensor cores, and the plain ones.
#include <algorithm>

#include "backend/cuda/candidates.h"
#include "backend/cuda/epilogue.h"
#include "backend/cuda/matmul_tiling.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "ops/builder.h"

namespace tensorweld::cuda {
namespace {

/// How the copy engine brings a matmul's input.
struct StagedInput {
  TensorMap map;
  /// The statements of copy_input(batch, row, k, address, barrier). They have the sizes below as `{0}` and `{1}`.
  std::string copy;
  Size width = 1, height = 1;
};

std::optional<StagedInput> stage_matrix(PlanBuilder& plan, Value input, const MatmulShape& shape) {
  const Shape matrices = {shape.batch, shape.rows, shape.depth};
  const std::optional<StridedView> view = plan.view_in_memory(input, matrices);
  if (!view || !view->has_aligned_lines(matrices, 8)) return std::nullopt;
  return StagedInput{tensor_map_of(plan, *view, matrices),
                     "copy_box(address, input_map(), k, row, batch, 0, barrier);"};
}

std::optional<StagedInput> stage_windows(PlanBuilder& plan, Value input, const MatmulShape& shape) {
  Value unfold = without_reshapes(input);
  if (!unfold->is<op::Unfold>() || uniform_value(unfold->inputs[1]) != 0.0 || shape.batch != 1) return std::nullopt;
  const Window& window = unfold->as<op::Unfold>()->window;
  const auto axes = static_cast<int>(window.size.size());
  Shape image = unfold->inputs[0]->shape;
  if (axes > 2 || !image.back().is_multiple_of(64) ||
      shape.depth != element_count(std::span(unfold->shape).last(axes + 1))) {
    return std::nullopt;
  }
  if (axes == 1) image.insert(image.begin() + 1, 1);
  const std::optional<StridedView> view = plan.view_in_memory(unfold->inputs[0], image);
  if (!view || !view->has_aligned_lines(image, 8)) return std::nullopt;

  // The copy engine counts x first.
  TensorMap::Window limits{{0, 0}, {0, 0}, {1, 1}};
  std::array<int64_t, 2> dilation = {1, 1};
  for (int i = 0; i < axes; ++i) {
    const int axis = axes - 1 - i;
    const int64_t reach = (window.size[axis] - 1) * window.dilation[axis];
    const Size& before = window.pad_before[axis];
    const Size& after = window.pad_after[axis];
    if (!before.is_constant() || !after.is_constant() || std::max({before.value(), after.value(), reach}) > 127 ||
        window.stride[axis] > 8) {
      return std::nullopt;
    }
    limits.lower.at(i) = static_cast<int>(-before.value());
    limits.upper.at(i) = static_cast<int>(after.value() - reach);
    limits.strides.at(i) = static_cast<int>(window.stride[axis]);
    dilation.at(i) = window.dilation[axis];
  }
  StagedInput staged{tensor_map_of(plan, *view, image), {}, unfold->dim(axes), axes == 2 ? unfold->dim(1) : 1};
  staged.map.window = limits;
  // Past the last tap, the channel lies outside the image, which gives the zeros of the padded depth.
  const int64_t channels = image.back().value();
  staged.copy = formatted(
      "const int tap = least<int>(k / {0}, {1});\n"
      "  copy_pixels(address, input_map(), k - tap * {0}, row % {{0}} * {2} + {3}, row / {{0}} % {{1}} * {4} + {5}, "
      "row / {{0}} / {{1}},\n"
      "              tap % {6} * {7}, tap / {6} * {8}, barrier);",
      channels, shape.depth.value() / channels - 1, limits.strides[0], limits.lower[0], limits.strides[1],
      limits.lower[1], window.size.back(), dilation[0], dilation[1]);
  return staged;
}

/// The right operand as [batch, chunk, block of 8 columns, cell of 8 along the depth, column, depth], in the orders
/// that matmul.cuh describes.
Value pack_weights(Builder& b, Value weights, const MatmulShape& shape, const MatmulTiling& t) {
  const int64_t columns = divide_up(shape.columns.value(), t.columns) * t.columns;
  Value zero = b.scalar(0.0, weights->dtype);
  Value padded =
      b.pad(b.pad(weights, zero, -2, 0, t.padded_depth() - shape.depth), zero, -1, 0, columns - shape.columns);
  // The depth is (chunk, 32s, u, v, pair) and the column is (group, lane, block, pair). A staged input has its cell
  // in u. A direct one has its lane there, and so its cell in v.
  Value digits = b.reshape(
      padded, {shape.batch, t.padded_depth() / t.chunk, t.chunk / 32, 4, 4, 2, columns / (4 * t.run), 4, t.run / 2, 2});
  const int cell = t.stages_input ? 3 : 4;
  return b.transpose(digits, {0, 1, 6, 8, 2, cell, 7, 9, 7 - cell, 5});
}

int last_shared_bytes(const PlanBuilder& plan) {
  const std::vector<Step>& steps = plan.plan().steps;
  return steps.empty() ? 0 : plan.program().program().kernels[steps.back().kernel].shared_bytes;
}

int moment_parts(PlanBuilder& plan, const Group& group) {
  return group.row_moments != nullptr ? plan.storage(group.row_moments).parts : 0;
}

MatmulProblem describe_problem(PlanBuilder& plan, const Group& group, const MatmulShape& shape, bool can_stage) {
  // The accessors are written once for nothing, to count their registers.
  KernelWriter scratch(plan);
  const int depth_width = vector_width(shape.depth, 8);
  const int width = epilogue_width(group, 8);
  const Reader input(scratch, group.anchor->inputs[0], {shape.batch, shape.rows, shape.depth}, depth_width);
  const Epilogue output(scratch, group, width);
  return {.batch = shape.batch.typical(),
          .rows = std::max<int64_t>(shape.rows.typical(), 1),
          .depth = shape.depth.value(),
          .columns = shape.columns.value(),
          .can_stage = can_stage,
          .input_registers = input.registers().total() * 8 / depth_width,
          .column_registers = output.registers().early * 8 / width,
          .output_registers = output.registers().late * 8 / width,
          .moment_parts = moment_parts(plan, group),
          .weights_are_early = group.anchor->inputs[1]->stage != Stage::Call,
          .writes_moments = group.side_result != nullptr,
          .shared_bytes_before = last_shared_bytes(plan)};
}

void add_constants(Problem& problem, const MatmulTiling& t) {
  problem.constant("kStagesInput", t.stages_input);
  problem.constant("kRowGroups", t.row_groups);
  problem.constant("kColumns", t.columns);
  problem.constant("kDepthGroups", t.depth_groups);
  problem.constant("kCluster", t.cluster);
  problem.constant("kChunk", t.chunk);
  problem.constant("kRounds", t.rounds);
  problem.constant("kAhead", t.ahead);
  problem.constant("kStages", t.stages);
  problem.constant("kWeightsAreResident", t.weights_are_resident);
  problem.constant("kParts", t.parts);
  problem.constant("kRun", t.run);
  problem.constant("kInboxOffset", t.inbox_offset);
  problem.constant("kInboxDisplacedRounds", t.inbox_displaced_rounds);
  problem.constant("kBarrierOffset", t.barrier_offset);
}

}  // namespace

void add_matmul(PlanBuilder& plan, const Group& group) {
  const MatmulShape shape(*group.anchor);
  Value input = group.anchor->inputs[0];
  std::optional<StagedInput> staged;
  if (is_hopper(plan.target())) staged = stage_matrix(plan, input, shape);
  if (is_hopper(plan.target()) && !staged) staged = stage_windows(plan, input, shape);
  const MatmulProblem described = describe_problem(plan, group, shape, staged.has_value());
  const MatmulTiling tiling = choose_tiling(described, plan.target());

  Builder b(plan.program().graph());
  b.set_layer(group.anchor->layer);
  Value packed = pack_weights(b, group.anchor->inputs[1], shape, tiling);
  const Buffer weights = dense_buffer(plan, packed);

  KernelWriter kernel(plan);
  kernel.describe(group);
  kernel.reach(packed->elements());
  const Size row_tiles = ceil_div(shape.rows, 64 * tiling.row_groups);
  const int width = epilogue_width(group, tiling.run);
  Problem problem;
  problem.add(formatted("using Element = {};", device_type(input->dtype)));
  add_constants(problem, tiling);
  problem.constant("kOutputWidth", width);
  problem.constant("kEarlyVectors", tiling.early_runs * tiling.run / width);
  problem.constant("kVectorsAhead", tiling.runs_ahead * tiling.run / width);
  problem.constant("kMomentParts", moment_parts(plan, group));
  if (group.row_moments != nullptr) {
    problem.add(formatted("TW_INLINE const float* row_moments() const {{ return {}; }}",
                          kernel.pointer(plan.storage(group.row_moments).buffer, DType::Float32)));
  }
  problem.constant("kIsBatched", shape.batch != 1);
  problem.constant("kSharesWeights", 2 * described.rows < described.columns);
  problem.constant("kWeightsAreEarly", described.weights_are_early);
  problem.constant("kWeightsAreReadOnce",
                   described.weights_are_early && row_tiles.typical() <= 4 && plan.program().weights_outgrow_l2());
  problem.constant("kWritesMoments", described.writes_moments);
  add_sizes(problem, kernel, group);
  problem.add(formatted("TW_INLINE const Element* weights(Index batch) const {{ return {} + batch * {}; }}",
                        kernel.pointer(weights, input->dtype), element_count(std::span(packed->shape).subspan(1))));
  if (tiling.stages_input) {
    staged->map.box = {tiling.chunk, 64 * tiling.row_groups, 1, 1};
    problem.add(
        formatted("TW_INLINE const TensorMap& input_map() const {{ return {}; }}", kernel.tensor_map(staged->map)));
    problem.add(formatted(
        "TW_INLINE void copy_input(int batch, int row, int k, uint32_t address, uint32_t barrier) const {{\n  {}\n}}",
        formatted(fmt::runtime(staged->copy), kernel.size(staged->width), kernel.size(staged->height))));
    problem.add("struct Input {};");
  } else {
    Value padded = b.pad(input, b.scalar(0.0, input->dtype), -1, 0, tiling.padded_depth() - shape.depth);
    problem.add(
        Reader(kernel, padded, {shape.batch, shape.rows, tiling.padded_depth()}, 8).to_struct("Input", input->dtype));
  }
  problem.add(Epilogue(kernel, group, width).to_struct());
  if (described.writes_moments) {
    const auto parts = static_cast<int>(shape.columns.value() / tiling.columns);
    const Buffer buffer = plan.temporary(shape.batch * shape.rows * parts * 2 * byte_size(DType::Float32));
    plan.assign(group.side_result, {buffer, false, parts});
    problem.add(formatted("TW_INLINE float* moments() const {{ return {}; }}", kernel.pointer(buffer, DType::Float32)));
  }

  kernel.include("matmul");
  const Size blocks = shape.batch * row_tiles * divide_up(shape.columns.value(), tiling.columns) * tiling.cluster;
  Launch launch{blocks, tiling.threads, tiling.shared_bytes, tiling.cluster, tiling.resident_blocks};
  kernel.finish("matmul", formatted("  const {} p{{arguments}};\n  Matmul(p).run();\n", kernel.add_problem(problem)),
                launch,
                formatted("{}x{}x{}, {}", shape.batch * shape.rows, shape.columns, shape.depth, tiling.to_string()));
}

void add_plain_matmul(PlanBuilder& plan, const Group& group) {
  const MatmulShape shape(*group.anchor);
  const DType sum = compute_type(group.anchor->dtype);
  const auto blocks = [&](int tile) {
    return shape.batch * ceil_div(shape.rows, tile) * ceil_div(shape.columns, tile);
  };
  // Large tiles read shared memory half as often, but must fill the GPU and be filled themselves.
  const int64_t large_blocks = blocks(2 * kPlainTile).typical();
  const bool large = byte_size(sum) == 4 && 4 * large_blocks >= int64_t{3} * plan.target().multiprocessors &&
                     3 * large_blocks < blocks(kPlainTile).typical();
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
  problem.add(formatted("TW_INLINE Index depth() const {{ return {}; }}", kernel.size(shape.depth)));
  problem.add(
      Reader(kernel, group.anchor->inputs[0], {shape.batch, shape.rows, shape.depth}, left_width).to_struct("Left"));
  problem.add(Reader(kernel, group.anchor->inputs[1], {shape.batch, shape.depth, shape.columns}, right_width)
                  .to_struct("Right"));
  problem.add(Epilogue(kernel, group, width).to_struct());
  kernel.include("plain_matmul");
  Launch launch{blocks(tile), 256, 4 * 16 * (tile + 4) * byte_size(sum)};
  launch.resident_blocks = 2;
  kernel.finish("matmul_plain",
                formatted("  const {} p{{arguments}};\n  PlainMatmul(p).run();\n", kernel.add_problem(problem)), launch,
                formatted("{0}x{1}x{2}, {3}x{3} tiles", shape.batch * shape.rows, shape.columns, shape.depth, tile));
}

}  // namespace tensorweld::cuda
