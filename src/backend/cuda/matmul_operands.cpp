#include "backend/cuda/matmul_operands.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/candidates.h"
#include "backend/cuda/emitter.h"
#include "backend/cuda/steps.h"
#include "ops/builder.h"

namespace tensorweld::cuda {
namespace {

using Part = StagedInput::Part;

constexpr int kChunk = 64;

std::optional<TensorMap> aligned_map(PlanBuilder& plan, Value value, const Shape& shape) {
  const std::optional<StridedView> view = plan.view_in_memory(value, shape);
  const int bytes = byte_size(value->dtype);
  if (!view || !view->has_aligned_lines(shape, 16 / bytes) || !(shape.back() * bytes).is_multiple_of(2)) {
    return std::nullopt;
  }
  return tensor_map_of(plan, *view, shape);
}

std::optional<Part> stage_windows(PlanBuilder& plan, Value input, const MatmulShape& shape, int64_t depth) {
  Value unfold = without_reshapes(input);
  if (!unfold->is<op::Unfold>() || uniform_value(unfold->inputs[1]) != 0.0 || shape.batch != 1) return std::nullopt;
  const Window& window = unfold->as<op::Unfold>()->window;
  const auto axes = static_cast<int>(window.size.size());
  Shape image = unfold->inputs[0]->shape;
  if (axes > 2 || !image.back().is_multiple_of(elements_of(kChunk, input->dtype)) ||
      depth != element_count(std::span(unfold->shape).last(axes + 1))) {
    return std::nullopt;
  }
  if (axes == 1) image.insert(image.begin() + 1, 1);
  const std::optional<TensorMap> map = aligned_map(plan, unfold->inputs[0], image);
  if (!map) return std::nullopt;

  Part part{*map, units_of(depth, input->dtype), unfold->dim(axes), axes == 2 ? unfold->dim(1) : 1, window.size.back()};
  // The copy engine counts x first.
  TensorMap::Window limits{{0, 0}, {0, 0}, {1, 1}};
  for (int i = 0; i < axes; ++i) {
    const int axis = axes - 1 - i;
    const int64_t reach = (window.size[axis] - 1) * window.dilation[axis];
    const Size& before = window.pad_before[axis];
    const Size& after = window.pad_after[axis];
    if (!before.is_constant() || !after.is_constant() || std::max({before.value(), after.value(), reach}) > 127 ||
        window.stride[axis] > 8) {
      return std::nullopt;
    }
    // The copy engine takes no empty image, of which padding alone can make windows.
    if (unfold->inputs[0]->dim(1 + axis).min() == 0 && before.value() + after.value() > reach) return std::nullopt;
    limits.lower.at(i) = static_cast<int>(-before.value());
    limits.upper.at(i) = static_cast<int>(after.value() - reach);
    limits.strides.at(i) = static_cast<int>(window.stride[axis]);
    part.dilation.at(i) = window.dilation[axis];
  }
  part.map.window = limits;
  return part;
}

/// The statement that copies from the part's depth `k`.
std::string copy_code(KernelWriter& kernel, const Part& part, const std::string& map) {
  if (!part.map.window) return formatted("copy_box(address, {}, k, row, batch, 0, barrier);", map);
  const TensorMap::Window& window = *part.map.window;
  const int64_t channels = part.map.shape[0].value();
  // Past the last tap, the channel lies outside the image, which gives the zeros of the padded depth.
  return formatted(
      "const int tap = least(k / {0}, {1}); const int line = divide_index<int>(row, {2}); "
      "const int image = divide_index<int>(line, {3});\n"
      "  copy_pixels(address, {4}, k - tap * {0}, (row - line * {2}) * {5} + {6}, (line - image * {3}) * {7} + {8}, "
      "image,\n"
      "              tap % {9} * {10}, tap / {9} * {11}, barrier);",
      channels, part.units / channels - 1, kernel.size(part.width), kernel.size(part.height), map, window.strides[0],
      window.lower[0], window.strides[1], window.lower[1], part.taps_in_line, part.dilation[0], part.dilation[1]);
}

/// [batch, depth, columns] as [batch, chunk, block of 8 columns, cell of 16 bytes, column, depth], in the orders that
/// matmul.cuh describes.
Value pack(Builder& b, Value weights, const WeightLayout& layout) {
  Value zero = b.scalar(0.0, weights->dtype);
  Value padded = b.pad(weights, zero, 1, 0, elements_of(layout.depth, weights->dtype) - weights->dim(1));
  padded = b.pad(padded, zero, 2, 0, layout.columns - weights->dim(2));
  // The depth is (chunk, 64 bytes, u, v, word) and the column is (group, lane, block, pair). A staged input has its
  // cell in u. A direct one has its lane there, and so its cell in v.
  Value digits =
      b.reshape(padded, {weights->dim(0), layout.depth / layout.chunk, layout.chunk / 32, 4, 4,
                         4 / byte_size(weights->dtype), layout.columns / (4 * layout.run), 4, layout.run / 2, 2});
  const int cell = layout.stages_input ? 3 : 4;
  return b.transpose(digits, {0, 1, 6, 8, 2, cell, 7, 9, 7 - cell, 5});
}

/// Float32 weights rounded to TF32, and if there are two terms, the pairs that products.cuh corrects that with.
std::vector<Value> terms_of(Builder& b, Value weights, int terms) {
  if (weights->dtype != DType::Float32) return {weights};
  const auto number = [&](double value) { return b.scalar(value, DType::Float32); };
  // Adding 2^13 times a value to it rounds its last 13 bits away.
  Value large = b.mul(weights, number(8192));
  Value has_room = b.map(Function::Less, {b.map(Function::Abs, {weights}), number(1e34)});
  Value rounded = b.where(has_room, b.sub(b.add(large, weights), large), weights);
  if (terms == 1) return {rounded};
  const Shape apart = {weights->dim(0), weights->dim(1), 1, weights->dim(2)};
  const auto half = [&](Value x) { return b.reshape(b.cast(b.where(has_room, x, number(0)), DType::BFloat16), apart); };
  Value pairs = b.concat({half(weights), half(b.sub(weights, rounded))}, 2);
  return {rounded, b.reshape(pairs, {weights->dim(0), weights->dim(1) * 2, weights->dim(2)})};
}

/// Of the image with its padding, and with so much more that no patch of `lines` by `runs` reaches past it.
Reader patch_reader(KernelWriter& kernel, const PatchWindow& window, int lines, int runs) {
  const Window& given = window.unfold->as<op::Unfold>()->window;
  Builder b(kernel.plan().program().graph());
  b.set_layer(window.unfold->layer);
  Value image = window.unfold->inputs[0];
  for (const int axis : {0, 1}) {
    const Size after = given.pad_after[axis] + (axis == 0 ? lines : 16 * runs) * given.stride[axis] + 1;
    image = b.pad(image, window.unfold->inputs[1], 1 + axis, given.pad_before[axis], after);
  }
  return {kernel, image, image->shape, window.is_paired ? 4 : 8};
}

void add_source(Problem& problem, WeightSource source, bool alternates = false) {
  problem.constant("kAlternates", alternates);
  constexpr std::array<std::string_view, 3> kNames = {"Packed", "ByColumn", "ByDepth"};
  problem.add(
      formatted("static constexpr auto kWeightSource = WeightSource::{};", kNames.at(static_cast<size_t>(source))));
}

}  // namespace

std::optional<StagedInput> StagedInput::of(PlanBuilder& plan, Value input, const MatmulShape& shape) {
  if (!is_hopper(plan.target())) return std::nullopt;
  Value whole = without_reshapes(input);
  const bool has_parts = !plan.is_in_memory(whole) && whole->op == Op(op::Concat{whole->rank() - 1}) &&
                         whole->dim(-1) == shape.depth && whole->inputs.size() <= 4;
  StagedInput staged;
  for (Value part : has_parts ? whole->inputs : std::vector{input}) {
    if (!part->dim(-1).is_constant() || (!staged.parts_.empty() && staged.parts_.back().units % kChunk != 0)) {
      return std::nullopt;
    }
    const int64_t depth = part->dim(-1).value();
    if (const auto map = aligned_map(plan, part, {shape.batch, shape.rows, depth})) {
      staged.parts_.push_back({*map, units_of(depth, part->dtype)});
    } else if (const auto windows = stage_windows(plan, part, shape, depth)) {
      staged.parts_.push_back(*windows);
    } else {
      return std::nullopt;
    }
  }
  return staged;
}

void StagedInput::describe(Problem& problem, KernelWriter& kernel, int rows, int chunk) const {
  std::string prefetches;
  std::string copies;
  for (const Part& part : parts_) {
    TensorMap map = part.map;
    map.box = {chunk, rows, 1, 1};
    map.swizzle = 2 * chunk;
    const std::string name = kernel.tensor_map(std::move(map));
    prefetches += formatted(" prefetch_map({});", name);
    const std::string copy = copy_code(kernel, part, name);
    copies += &part == &parts_.back() ? formatted("  {}\n", copy)
                                      : formatted("  if (k < {0}) {{ {1} return; }}\n  k -= {0};\n", part.units, copy);
  }
  problem.add(formatted("TW_INLINE void prefetch_input() const {{{} }}", prefetches));
  problem.add(formatted(
      "TW_INLINE void copy_input(int batch, int row, int k, uint32_t address, uint32_t barrier) const {{\n{}}}",
      copies));
}

StagedWeights::StagedWeights(PlanBuilder& plan, const Group& group) {
  const MatmulShape shape(*group.anchor);
  const DType dtype = group.anchor->inputs[1]->dtype;
  Builder b(plan.program().graph());
  b.set_layer(group.anchor->layer);
  Value weights = b.reshape(group.anchor->inputs[1], {shape.batch, shape.depth, shape.columns});
  Value lines = b.swap_axes(weights, 1, 2);
  columns_ = divide_up(shape.columns.value(), 8) * 8;
  const Size count = shape.batch * columns_;
  if (shape.columns == columns_ && take(plan, lines, {count, shape.depth})) return;
  if (const auto merged = merged_columns(group.anchor->inputs[1]);
      merged && merged->parts.size() <= kMostMergedInputs) {
    alternates_ = merged->alternate;
    const auto take_part = [&](Value part) {
      const Size& width = part->dim(1);
      return width.is_multiple_of(alternates_ ? 8 : 16) &&
             take(plan, b.swap_axes(b.reshape(part, {shape.depth, width}), 0, 1), {width, shape.depth});
    };
    if (std::ranges::all_of(merged->parts, take_part)) return;
    maps_.clear();
    alternates_ = false;
  }
  const bool fills_panels =
      shape.columns.value() >= 64 && (group.side_result == nullptr || shape.columns.is_multiple_of(64));
  if (fills_panels && is_narrow_float(dtype) && byte_size(group.root->dtype) < 4 &&
      take(plan, weights, weights->shape)) {
    source_ = WeightSource::ByDepth;
    return;
  }
  const int64_t units = divide_up(units_of(shape.depth.value(), dtype), 8) * 8;
  Value zero = b.scalar(0.0, dtype);
  lines =
      b.pad(b.pad(lines, zero, 1, 0, columns_ - shape.columns), zero, 2, 0, elements_of(units, dtype) - shape.depth);
  maps_ = {{dense_buffer(plan, lines), 0, {units, count}, {2 * units}}};
  is_early_ = false;
}

bool StagedWeights::take(PlanBuilder& plan, Value value, const Shape& shape) {
  const std::optional<TensorMap> map = aligned_map(plan, value, shape);
  if (!map) return false;
  maps_.push_back(*map);
  is_early_ &= plan.storage(plan.view_in_memory(value, shape).value().base).is_early;
  return true;
}

int64_t StagedWeights::tiles_divide() const {
  int64_t unit = 0;
  for (size_t i = 0; !alternates_ && i + 1 < maps_.size(); ++i) unit = std::gcd(unit, maps_[i].shape[1].value());
  return unit;
}

void StagedWeights::describe(Problem& problem, KernelWriter& kernel, int run) const {
  if (alternates_) run /= 2;
  std::string maps;
  std::string columns = alternates_ ? "column / 2" : "column";
  int64_t end = 0;
  for (const TensorMap& whole : maps_) {
    TensorMap map = whole;
    map.box = {64, kChunk, 1, 1};
    if (source_ == WeightSource::ByColumn) {
      // The axes are the depth, the column of a pair, the run, and the pair of a run.
      const Size& line = whole.strides[0];
      map.shape = {whole.shape[0], 2, floor_div(whole.shape[1], run), run / 2};
      map.strides = {line, line * run, line * 2};
      map.box = {kChunk, 2, 4, run / 2};
    }
    const std::string name = kernel.tensor_map(std::move(map));
    if (&whole == &maps_.back()) {
      maps += name;
    } else if (alternates_) {
      maps += formatted("column % 2 == 0 ? {} : ", name);
    } else {
      end += whole.shape[1].value();
      maps += formatted("column < {} ? {} : ", end, name);
      columns += formatted(" - (column < {} ? 0 : {})", end, whole.shape[1]);
    }
  }
  add_source(problem, source_, alternates_);
  problem.constant("kTerms", 1);
  problem.constant("kPackedColumns", columns_);
  problem.add(formatted("TW_INLINE const TensorMap& weight_map(Index column) const {{ return {}; }}", maps));
  problem.add(formatted("TW_INLINE Index weight_column(Index column) const {{ return {}; }}", columns));
}

std::optional<PatchProblem> describe_patches(PlanBuilder& plan, const Node& matmul) {
  const std::optional<PatchWindow> window = PatchWindow::of(matmul);
  if (!window || plan.is_in_memory(without_reshapes(matmul.inputs[0]))) return std::nullopt;
  KernelWriter scratch(plan);
  const auto typical = [&](int axis) { return std::max<int64_t>(plan.typical(window->unfold->dim(axis)), 1); };
  return PatchProblem{*window, typical(0), typical(1), typical(2),
                      patch_reader(scratch, *window, 1, 1).registers().total()};
}

void add_patches(Problem& problem, KernelWriter& kernel, const PatchWindow& window, const MatmulTiling& tiling) {
  Value unfold = window.unfold;
  kernel.add_size(problem, "images", unfold->dim(0));
  kernel.add_size(problem, "height", unfold->dim(1));
  kernel.add_size(problem, "width", unfold->dim(2));
  for (const int axis : {0, 1}) {
    const char name = axis == 0 ? 'Y' : 'X';
    problem.constant(formatted("kTaps{}", name), window.taps.at(axis));
    problem.constant(formatted("kStride{}", name), window.strides.at(axis));
    problem.constant(formatted("kDilation{}", name), window.dilations.at(axis));
  }
  problem.constant("kCells", window.cells);
  problem.constant("kIsPaired", window.is_paired);
  problem.constant("kHidesLastPixel", window.is_paired && !unfold->dim(4).is_multiple_of(2));
  problem.constant("kLines", tiling.patch_lines);
  problem.constant("kRuns", tiling.patch_runs);
  problem.constant("kPatchHeight", window.reach(0, tiling.patch_lines));
  problem.constant("kPatchWidth", window.reach(1, 16 * tiling.patch_runs));
  problem.constant("kPlaneCells", window.plane_cells(tiling.patch_lines, tiling.patch_runs));
  problem.add(patch_reader(kernel, window, tiling.patch_lines, tiling.patch_runs).to_struct("Image", unfold->dtype));
}

void add_packed_weights(Problem& problem, KernelWriter& kernel, const Node& matmul, const WeightLayout& layout) {
  const MatmulShape shape(matmul);
  Builder b(kernel.plan().program().graph());
  b.set_layer(matmul.layer);
  std::vector<Value> packed =
      terms_of(b, b.reshape(matmul.inputs[1], {shape.batch, shape.depth, shape.columns}), layout.terms);
  for (Value& term : packed) term = pack(b, term, layout);
  const std::vector<Buffer> buffers = dense_buffers(kernel.plan(), packed);
  add_source(problem, WeightSource::Packed);
  problem.constant("kTerms", layout.terms);
  problem.constant("kPackedColumns", layout.columns);
  problem.constant("kPackedChunks", layout.depth / layout.chunk);
  problem.add(formatted("TW_INLINE const void* weights(int term) const {{ return term == 0 ? {} : {}; }}",
                        kernel.pointer(buffers.front(), DType::UInt8), kernel.pointer(buffers.back(), DType::UInt8)));
}

}  // namespace tensorweld::cuda
