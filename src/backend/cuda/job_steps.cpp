// Element-wise kernels, reductions and scatters.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cuda/candidates.h"
#include "backend/cuda/emitter.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "ir/element.h"

namespace tensorweld::cuda {
namespace {

constexpr int kThreads = 128;
/// Loads that fill more registers than this are not held all at once.
constexpr int kMostLoadedRegisters = 96;

struct WrittenJob {
  std::string statements;  // On `block`, the job's own block index.
  Size blocks;
  int shared_bytes = 0;
};

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(count, 1)), most));
}

bool has_window(const Group& group) {
  return std::ranges::any_of(group.nodes, [](Value node) { return node->is<op::Unfold>(); });
}

/// 16 bytes, unless each element is much work and narrower vectors are needed to occupy the GPU.
int widest_vector(const Group& group, DType dtype, const Size& elements, const Target& target) {
  int64_t enough = int64_t{4} * kThreads * target.multiprocessors;
  int widest = std::min(8, 16 / byte_size(dtype));
  while (has_window(group) && widest > 2 && elements.typical() / widest < enough) widest /= 2;
  return widest;
}

int width_for(const Group& group, Value value, const Target& target) {
  return value->rank() == 0
             ? 1
             : vector_width(value->dim(-1), widest_vector(group, value->dtype, value->elements(), target));
}

WrittenJob write_elementwise(KernelWriter& kernel, const Job& job) {
  Value root = job.group.root;
  const int width = width_for(job.group, root, kernel.plan().target());
  const Size vectors = floor_div(root->elements(), width);
  Emitter code(kernel, width);
  const Size offset = code.coordinate(vectors) * width + code.lane();
  if (!job.copy_to) code.compute_here(root);
  if (job.copy_from) kernel.plan().assign(root, {*job.copy_from});
  const Variable value = code.value(root, reshaped({offset}, {root->elements()}, root->shape));
  code.store(root, offset, value, job.copy_to ? *job.copy_to : kernel.plan().storage(root).buffer);
  if (code.registers().total() > kMostLoadedRegisters) code.load_late();

  Problem problem;
  problem.constant("kThreads", kThreads);
  problem.add(formatted("TW_INLINE Index vectors() const {{ return {}; }}", kernel.size(vectors)));
  problem.add(code.to_struct("Output", "bool valid", {}));
  kernel.include("elementwise");
  return {formatted("    elementwise({}{{arguments}}, block);\n", kernel.add_problem(problem)),
          ceil_div(vectors, kThreads)};
}

/// How a Reduce group's threads cover its kept and reduced axes; see reduce.cuh.
struct ReduceTiling {
  Shape whole, kept, reduced;
  std::vector<int> axes;
  bool reduces_last_axis;
  int width, lanes, positions_per_block;
  Size positions, extent;

  ReduceTiling(const Group& group, const Target& target)
      : whole(group.reductions[0]->inputs[0]->shape), axes(group.reductions[0]->as<op::Reduce>()->axes) {
    int last = static_cast<int>(whole.size()) - 1;
    while (last > 0 && whole[last] == 1) --last;
    for (int axis = 0; axis < std::ssize(whole); ++axis) (is_reduced(axis) ? reduced : kept).push_back(whole[axis]);
    reduces_last_axis = is_reduced(last);
    Value widest = group.side_result != nullptr ? group.side_result : group.root;
    width = vector_width(whole[last], widest_vector(group, widest->dtype, element_count(whole), target));
    positions = floor_div(element_count(kept), reduces_last_axis ? 1 : width);
    extent = floor_div(element_count(reduced), reduces_last_axis ? width : 1);

    // A thread takes several steps only once every multiprocessor has plenty of threads.
    int64_t steps =
        std::clamp<int64_t>(positions.typical() * extent.typical() / (int64_t{512} * target.multiprocessors), 1,
                            has_window(group) && group.reductions.size() > 1 ? 1 : 4);
    // Adding up a column across warps costs more than a few loads do.
    if (!reduces_last_axis && !has_window(group)) {
      steps = std::max(steps, std::clamp<int64_t>(extent.typical() / 16, 1, 4));
    }
    const int together = has_window(group) ? kWarp : positions.typical() >= int64_t{8} * target.multiprocessors ? 8 : 2;
    const int least_positions = reduces_last_axis ? 1 : power_of_two_for(whole[last].typical() / width, together);
    lanes = power_of_two_for(divide_up(extent.typical(), steps), 512 / least_positions);
    positions_per_block = std::max(least_positions, kThreads / lanes);
  }

  bool is_reduced(int axis) const { return std::ranges::count(axes, axis) > 0; }
  int kept_width() const { return reduces_last_axis ? 1 : width; }
  int threads() const { return lanes * positions_per_block; }

  /// The steps that each thread takes, if they are few enough to hold in registers; else 0.
  int held_steps(const Group& group) const {
    const int64_t steps = divide_up(extent.max(), lanes);
    return extent.min() > 0 && steps <= (has_window(group) ? 1 : 4) ? static_cast<int>(steps) : 0;
  }

  /// Adds the parameters (position, step) to an accessor, and gives their place.
  Coordinates coordinates(Emitter& code, bool with_reduced_axes) const {
    const Size position = code.coordinate(positions);
    return place(code, position, code.coordinate(extent), with_reduced_axes);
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

  std::string calls = "    follow_previous_kernel();\n";
  for (size_t i = 0; i < group.reductions.size(); ++i) {
    Value reduce = group.reductions[i];
    const DType dtype = compute_type(reduce->dtype);
    Emitter code(kernel, tiling.width);
    start(code, i);
    const Coordinates at = tiling.coordinates(code, true);
    if (i == 0) store_side_result(code, group, tiling.whole, at, "valid");
    add_accessor(code, formatted("Term{}", i),
                 code.converted(code.value(reduce->inputs[0], at), dtype, tiling.width).name);
    problem.add(formatted("{} total{};", vector_type(dtype, kept_width), i));
    const Reduction reduction = reduce->as<op::Reduce>()->reduction;
    calls += formatted("    p.total{0} = reducer.reduce<P::Term{0}, {1}>({2});\n", i, combiner_of(reduction),
                       identity_code(reduction, dtype));
  }

  const bool writes_all = group.root->shape == tiling.whole;
  Emitter code(kernel, writes_all ? tiling.width : kept_width);
  start(code, group.reductions.size());
  store_root(code, group.root, tiling.coordinates(code, writes_all), "valid");
  add_accessor(code, "Output", {});
  problem.constant(
      "kBatch",
      std::clamp<int64_t>(std::min<int64_t>(divide_up(tiling.extent.typical(), tiling.lanes), 48 / registers), 1, 4));
  return calls + formatted("    reducer.{}<P::Output>();\n", writes_all ? "write_all" : "write_kept");
}

WrittenJob write_reduction(KernelWriter& kernel, const Group& group) {
  const ReduceTiling tiling(group, kernel.plan().target());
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
  problem.add(formatted("TW_INLINE Index positions() const {{ return {}; }}", kernel.size(tiling.positions)));
  problem.add(formatted("TW_INLINE Index extent() const {{ return {}; }}", kernel.size(tiling.extent)));
  kernel.include("reduce");
  return {formatted("    using P = {};\n    P p{{arguments}};\n    const Reducer reducer(p, block);\n{}",
                    kernel.add_problem(problem), calls),
          ceil_div(tiling.positions, tiling.positions_per_block),
          tiling.threads() / kWarp * std::min(tiling.positions_per_block, kWarp) * widest_total};
}

}  // namespace

Job copy_job(Value value, Buffer destination) { return {{Family::Elementwise, value}, destination}; }

int threads_of(const Job& job, const Target& target) {
  return job.group.family == Family::Reduce ? ReduceTiling(job.group, target).threads() : kThreads;
}

void add_jobs(PlanBuilder& plan, std::span<const Job> jobs) {
  KernelWriter kernel(plan);
  Launch launch{0, threads_of(jobs[0], plan.target())};
  std::string body;
  bool reduces = false;
  for (const Job& job : jobs) {
    kernel.describe(job.group);
    reduces |= job.group.family == Family::Reduce;
    const WrittenJob written =
        job.group.family == Family::Reduce ? write_reduction(kernel, job.group) : write_elementwise(kernel, job);
    const std::string first = kernel.size(launch.blocks);
    launch.blocks += written.blocks;
    launch.shared_bytes = std::max(launch.shared_bytes, written.shared_bytes);
    const std::string condition =
        &job == &jobs.back() ? "" : formatted("if (block_x() < {}) ", kernel.size(launch.blocks));
    body += formatted("  {}{}{{\n    const Arguments::Index block = block_x() - {};\n{}  }}\n",
                      body.empty() ? "" : "else ", condition, first, written.statements);
  }
  kernel.finish(reduces ? "reduce" : "map", body, launch);
}

Buffer dense_buffer(PlanBuilder& plan, Value value) {
  Value source = without_reshapes(value);
  if (value->stage != Stage::Call && plan.phase() == Phase::Call) return plan.program().given(source);
  const Job job = copy_job(source, plan.temporary(bytes_of(source)));
  add_jobs(plan, {&job, 1});
  return *job.copy_to;
}

void add_scatter(PlanBuilder& plan, const Group& group, bool in_place) {
  Value scatter = group.anchor;
  Value updates = scatter->inputs[1];
  const op::Scatter& options = *scatter->as<op::Scatter>();
  const Buffer buffer = plan.storage(scatter).buffer;
  if (!in_place) {
    const Job copy = copy_job(scatter->inputs[0], buffer);
    add_jobs(plan, {&copy, 1});
  }

  KernelWriter kernel(plan);
  kernel.describe(group);
  kernel.reach(scatter->elements());
  const bool keeps_last_axis = options.axis + scatter->inputs[2]->rank() < updates->rank();
  const int width = keeps_last_axis && !options.combine ? width_for(group, updates, plan.target()) : 1;
  const Size vectors = floor_div(updates->elements(), width);
  Emitter code(kernel, width);
  const Coordinates at =
      reshaped({code.coordinate(vectors) * width + code.lane()}, {updates->elements()}, updates->shape);
  const auto [target, inside] = code.select_indexed(scatter, options.axis, options.out_of_range, at);
  const Size offset = offset_of(target, dense_strides(scatter->shape));
  const Variable value = code.value(updates, at);
  if (!inside.empty()) code.act(formatted("valid = {};", inside));
  if (options.combine) {
    code.act(formatted("if (valid) combine_into<{}>(p.{} + ({}), {});", combiner_of(*options.combine),
                       kernel.pointer(buffer, scatter->dtype), code.index(offset), value.element("0")));
  } else {
    code.store(scatter, offset, value, buffer);
  }

  Problem problem;
  problem.constant("kThreads", kThreads);
  problem.add(formatted("TW_INLINE Index vectors() const {{ return {}; }}", kernel.size(vectors)));
  problem.add(code.to_struct("Output", "bool valid", {}));
  kernel.include("elementwise");
  kernel.finish("scatter", formatted("  elementwise({}{{arguments}}, block_x());\n", kernel.add_problem(problem)),
                {ceil_div(vectors, kThreads), kThreads});
}

}  // namespace tensorweld::cuda
