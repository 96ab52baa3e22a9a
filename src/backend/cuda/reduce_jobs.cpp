// Jobs that reduce.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cuda/candidates.h"
#include "backend/cuda/emitter.h"
#include "backend/cuda/jobs.h"
#include "base/format.h"
#include "ir/element.h"

namespace tensorweld::cuda {
namespace {

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(count, 1)), most));
}

/// How a Reduce group's threads cover its kept and reduced axes; see reduce.cuh.
struct ReduceTiling {
  Shape whole, kept, reduced;
  std::vector<int> axes;
  bool reduces_last_axis;
  int width, pixels, lanes, positions_per_block;
  Size positions, extent;

  ReduceTiling(const PlanBuilder& plan, const Group& group)
      : whole(group.reductions[0]->inputs[0]->shape), axes(group.reductions[0]->as<op::Reduce>()->axes) {
    int last = static_cast<int>(whole.size()) - 1;
    while (last > 0 && whole[last] == 1) --last;
    for (int axis = 0; axis < std::ssize(whole); ++axis) (is_reduced(axis) ? reduced : kept).push_back(whole[axis]);
    reduces_last_axis = is_reduced(last);
    Value widest = group.side_result != nullptr ? group.side_result : group.root;
    const Portion portion = portion_for(plan, group, widest->dtype, whole, whole[last]);
    const int rank = static_cast<int>(whole.size());
    const bool pools =
        group.reductions.size() == 1 && group.root->shape != whole && !reduces_last_axis && is_reduced(rank - 2);
    width = portion.width;
    pixels = pools ? portion.pixels : 1;
    positions = floor_div(element_count(kept), reduces_last_axis ? 1 : width);
    extent = floor_div(element_count(reduced), reduces_last_axis ? width : pixels);

    // A thread takes several steps only once every multiprocessor has plenty of threads.
    const int64_t multiprocessors = plan.target().multiprocessors;
    const int64_t typical_extent = plan.typical(extent);
    const bool has_window = window_of(group) != nullptr;
    int64_t steps = std::clamp<int64_t>(plan.typical(positions) * typical_extent / (512 * multiprocessors), 1,
                                        has_window && group.reductions.size() > 1 ? 1 : 4);
    // Adding up a column across warps costs more than a few loads do.
    if (!reduces_last_axis && !has_window) steps = std::max(steps, std::clamp<int64_t>(typical_extent / 16, 1, 4));
    const int together = has_window ? kWarp : plan.typical(positions) >= 8 * multiprocessors ? 8 : 2;
    const int least_positions = reduces_last_axis ? 1 : power_of_two_for(plan.typical(whole[last]) / width, together);
    // Threads with several pixels have many registers, and small blocks of those fill a multiprocessor better.
    lanes = power_of_two_for(divide_up(typical_extent, steps), (pixels > 1 ? kJobThreads : 512) / least_positions);
    positions_per_block = std::max(least_positions, kJobThreads / lanes);
  }

  bool is_reduced(int axis) const { return std::ranges::count(axes, axis) > 0; }
  int kept_width() const { return reduces_last_axis ? 1 : width; }
  int threads() const { return lanes * positions_per_block; }

  /// The steps that each thread takes, if they are few enough to hold in registers; else 0.
  int held_steps(const Group& group) const {
    const int64_t steps = divide_up(extent.max(), lanes);
    return extent.min() > 0 && pixels == 1 && steps <= (window_of(group) != nullptr ? 1 : 4) ? static_cast<int>(steps)
                                                                                             : 0;
  }

  /// In the whole shape, or in the kept one.
  Coordinates place(const Emitter& code, Size position, Size step, bool with_reduced_axes) const {
    Size& along_vector = reduces_last_axis ? step : position;
    along_vector = along_vector * width + code.lane();
    const Coordinates in_kept = reshaped({position}, {element_count(kept)}, kept);
    const Coordinates in_reduced = reshaped({step}, {element_count(reduced)}, reduced);
    Coordinates at;
    auto next_kept = in_kept.begin();
    auto next_reduced = in_reduced.begin();
    for (int axis = 0; axis < std::ssize(whole); ++axis) {
      at.push_back(!is_reduced(axis) ? *next_kept++ : with_reduced_axes ? *next_reduced++ : 0);
    }
    return at;
  }
};

std::string identity_code(Reduction reduction, DType dtype) {
  uint64_t bits = 0;
  with_element(dtype, [&](auto zero) {
    const auto identity = identity_of<decltype(zero)>(reduction);
    std::memcpy(&bits, &identity, sizeof(identity));
  });
  return literal_code(dtype, bits);
}

/// If the group stores its first reduction's input, adds that store for the element `at` of the whole shape.
void store_side_result(Emitter& code, const Group& group, const Shape& whole, const Coordinates& at,
                       std::string_view condition) {
  if (Value side = group.side_result; side != nullptr) {
    code.store(side, offset_of(at, dense_strides(whole)), code.value(side, reshaped(at, whole, side->shape)),
               code.kernel().plan().storage(side).buffer, condition);
  }
}

void store_root(Emitter& code, Value root, const Coordinates& at, std::string_view condition) {
  code.store(root, offset_of(at, dense_strides(root->shape)), code.value(root, at),
             code.kernel().plan().storage(root).buffer, condition);
}

/// Adds one accessor that loads every operand once, and gives the statement that runs it.
std::string write_held_reductions(KernelWriter& kernel, Problem& problem, const Group& group,
                                  const ReduceTiling& tiling) {
  Emitter code(kernel, tiling.width);
  code.compute_here(group.root);
  code.compute_here(group.side_result);
  const Size position = code.coordinate(tiling.positions);
  const Size lane = code.coordinate(tiling.lanes);
  std::vector<std::pair<Coordinates, std::string>> steps;
  for (int i = 0; i < tiling.held_steps(group); ++i) {
    const Size step = lane + i * tiling.lanes;
    const std::string exists =
        code.define("bool", formatted("$ = {} < {};", code.index(step), code.index(tiling.extent)));
    steps.emplace_back(tiling.place(code, position, min(step, tiling.extent - 1), true), exists);
    store_side_result(code, group, tiling.whole, steps.back().first, "valid && " + exists);
  }

  for (Value reduce : group.reductions) {
    const DType dtype = compute_type(reduce->dtype);
    const Reduction reduction = reduce->as<op::Reduce>()->reduction;
    const std::string_view combine = combiner_of(reduction);
    std::string own;
    for (const auto& [at, exists] : steps) {
      const std::string term = formatted("({} ? {} : {})", exists, code.value(reduce->inputs[0], at).element("j"),
                                         identity_code(reduction, dtype));
      own = own.empty() ? term : formatted("{}{{}}({}, {})", combine, own, term);
    }
    own = code.define(vector_type(dtype, tiling.width), formatted("TW_EACH(j, {}) $.set(j, {});", tiling.width, own));
    const std::string total = formatted("$ = reducer.template combine<{}>({});", combine, own);
    code.bind(reduce, {code.define(vector_type(dtype, tiling.kept_width()), total, Emitter::Call::Finish), dtype,
                       tiling.kept_width()});
  }

  if (group.root->shape == tiling.whole) {
    for (const auto& [at, exists] : steps) store_root(code, group.root, at, "valid && " + exists);
  } else {
    code.set_width(tiling.kept_width());
    store_root(code, group.root, tiling.place(code, position, 0, false),
               formatted("valid && {} == 0", code.index(lane)));
  }
  if (code.registers().total() > kMostLoadedRegisters) code.load_late();
  problem.add(code.to_struct("Whole", "bool valid, const auto& reducer", {}));
  return "    reducer.run_held<P::Whole>();\n";
}

/// Adds an accessor for each reduction and one for the result, and gives the statements that run them.
std::string write_streamed_reductions(KernelWriter& kernel, Problem& problem, const Group& group,
                                      const ReduceTiling& tiling) {
  const int kept_width = tiling.kept_width();
  int registers = 1;
  const auto start = [&](Emitter& code, size_t known_reductions) {
    code.compute_here(group.root);
    code.compute_here(group.side_result);
    for (size_t i = 0; i < known_reductions; ++i) {
      const DType dtype = compute_type(group.reductions[i]->dtype);
      const std::string total =
          code.define(vector_type(dtype, kept_width), formatted("$ = p.total{};", i), Emitter::Call::Finish);
      code.bind(group.reductions[i], {total, dtype, kept_width});
    }
  };
  const auto add_accessor = [&](Emitter& code, const std::string& name, std::string_view result) {
    registers = std::max(registers, code.registers().total());
    if (code.registers().total() > kMostLoadedRegisters) code.load_late();
    problem.add(code.to_struct(name, "bool valid", result));
  };

  std::string calls = "    follow_previous_kernel(p);\n";
  for (size_t i = 0; i < group.reductions.size(); ++i) {
    Value reduce = group.reductions[i];
    const DType dtype = compute_type(reduce->dtype);
    Emitter code(kernel, tiling.width);
    start(code, i);
    const Reduction reduction = reduce->as<op::Reduce>()->reduction;
    const Size position = code.coordinate(tiling.positions);
    const Size step = code.coordinate(tiling.extent);
    std::string term;
    for (int pixel = 0; pixel < tiling.pixels; ++pixel) {
      const Coordinates at = tiling.place(code, position, step * tiling.pixels + pixel, true);
      if (i == 0) store_side_result(code, group, tiling.whole, at, "valid");
      const std::string own = code.converted(code.value(reduce->inputs[0], at), dtype, tiling.width).name;
      term = pixel == 0 ? own
                        : code.define(vector_type(dtype, tiling.width),
                                      formatted("TW_EACH(j, {}) $.set(j, {}{{}}({}[j], {}[j]));", tiling.width,
                                                combiner_of(reduction), term, own));
    }
    add_accessor(code, formatted("Term{}", i), term);
    problem.add(formatted("{} total{};", vector_type(dtype, kept_width), i));
    calls += formatted("    p.total{0} = reducer.reduce<P::Term{0}, {1}>({2});\n", i, combiner_of(reduction),
                       identity_code(reduction, dtype));
  }

  const bool writes_all = group.root->shape == tiling.whole;
  Emitter code(kernel, writes_all ? tiling.width : kept_width);
  start(code, group.reductions.size());
  const Size position = code.coordinate(tiling.positions);
  store_root(code, group.root, tiling.place(code, position, code.coordinate(tiling.extent), writes_all), "valid");
  add_accessor(code, "Output", {});
  problem.constant(
      "kBatch",
      std::clamp<int64_t>(
          std::min<int64_t>(divide_up(kernel.plan().typical(tiling.extent), tiling.lanes), 48 / registers), 1, 4));
  return calls + formatted("    reducer.{}<P::Output>();\n", writes_all ? "write_all" : "write_kept");
}

}  // namespace

int reduction_threads(const PlanBuilder& plan, const Group& group) { return ReduceTiling(plan, group).threads(); }

WrittenJob write_reduction(KernelWriter& kernel, const Group& group) {
  const ReduceTiling tiling(kernel.plan(), group);
  Problem problem;
  const std::string calls = (tiling.held_steps(group) > 0 ? write_held_reductions : write_streamed_reductions)(
      kernel, problem, group, tiling);
  int widest_total = 0;
  for (Value reduce : group.reductions) {
    widest_total = std::max(widest_total, byte_size(compute_type(reduce->dtype)) * tiling.kept_width());
  }
  problem.constant("kReducesLastAxis", tiling.reduces_last_axis);
  problem.constant("kWidth", tiling.width);
  problem.constant("kLanes", tiling.lanes);
  problem.constant("kPositions", tiling.positions_per_block);
  problem.constant("kReductions", group.reductions.size());
  kernel.add_size(problem, "positions", tiling.positions);
  kernel.add_size(problem, "extent", tiling.extent);
  kernel.include("reduce");
  return {formatted("    using P = {};\n    P p{{arguments}};\n    const Reducer reducer(p, block);\n{}",
                    kernel.add_problem(problem), calls),
          ceil_div(tiling.positions, tiling.positions_per_block),
          tiling.threads() / kWarp * std::min(tiling.positions_per_block, kWarp) * widest_total};
}

}  // namespace tensorweld::cuda
