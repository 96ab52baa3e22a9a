// Kernels of element-wise and reducing jobs, and scatters.
#include <algorithm>

#include "backend/cuda/emitter.h"
#include "backend/cuda/jobs.h"
#include "backend/cuda/steps.h"
#include "base/format.h"

namespace tensorweld::cuda {
namespace {

Portion portion_for(const PlanBuilder& plan, const Group& group, Value value) {
  return portion_for(plan, group, value->dtype, value->shape, value->rank() == 0 ? 1 : value->dim(-1));
}

/// Runs the accessor for each of `portions`.
WrittenJob write_threads(KernelWriter& kernel, const Emitter& code, const Size& portions) {
  const int registers = std::max(code.registers().total(), 1);
  // Threads that move little are few enough for the next kernel to start beside them.
  const bool moves_little = registers < 4 || (registers == 4 && code.width() <= 2);
  const int64_t blocks = moves_little ? 3 : 16;
  const int64_t waves =
      kernel.plan().typical(portions) / (blocks * kJobThreads * kernel.plan().target().multiprocessors);
  const auto repeats =
      static_cast<int>(std::clamp<int64_t>(std::min<int64_t>(waves, (moves_little ? 16 : 8) / registers), 1, 8));
  Problem problem;
  problem.constant("kThreads", kJobThreads);
  problem.constant("kRepeats", repeats);
  // As an argument, the count lets weights of different sizes share a kernel, which shortens the build.
  problem.getter("Index", "vectors",
                 kernel.plan().phase() == Phase::Preparation ? kernel.size_argument(portions) : kernel.size(portions));
  problem.add(code.to_struct("Output", "bool valid", {}));
  kernel.include("elementwise");
  return {formatted("    elementwise({}{{arguments}}, block);\n", kernel.add_problem(problem)),
          ceil_div(portions, kJobThreads * repeats)};
}

/// The root as [outer, middle, inner], of which a thread takes a square. It reads vectors along the middle axis, where
/// a transposed operand is contiguous, and writes them along the inner one.
struct Square {
  Shape shape;
  int read_width, write_width;

  Size count() const { return floor_div(element_count(shape), read_width * write_width); }
};

void prepare_root(Emitter& code, const Job& job) {
  if (!job.copy_to) code.compute_here(job.group.root);
  if (job.copy_from) code.kernel().plan().assign(job.group.root, {*job.copy_from});
}

Buffer destination(PlanBuilder& plan, const Job& job) {
  return job.copy_to ? *job.copy_to : plan.storage(job.group.root).buffer;
}

void write_square(Emitter& code, const Job& job, const Square& square) {
  Value root = job.group.root;
  prepare_root(code, job);
  // A warp has neighbours both ways, so that it reads and writes whole sectors.
  const Size reads = floor_div(square.shape[1], square.read_width);
  const Size writes = floor_div(square.shape[2], square.write_width);
  const int down = vector_width(reads, 4);
  const int across = vector_width(writes, 32 / down);
  const Coordinates place =
      reshaped({code.coordinate(square.count())}, {square.count()},
               {square.shape[0], floor_div(writes, across), floor_div(reads, down), down, across});
  const Size middle = (place[2] * down + place[3]) * square.read_width;
  const Size inner = (place[1] * across + place[4]) * square.write_width;
  std::vector<std::string> lines;
  for (int i = 0; i < square.write_width; ++i) {
    const Variable line =
        code.value(root, reshaped({place[0], middle + code.lane(), inner + i}, square.shape, root->shape));
    lines.push_back(code.converted(line, root->dtype, square.read_width).name);
  }
  code.set_width(square.write_width);
  for (int j = 0; j < square.read_width; ++j) {
    std::string sets;
    for (int i = 0; i < square.write_width; ++i) sets += formatted("$.set({}, {}[{}]); ", i, lines[i], j);
    const Variable turned{code.define(vector_type(root->dtype, square.write_width), sets), root->dtype,
                          square.write_width};
    code.store(root, offset_of({place[0], middle + j, inner}, dense_strides(square.shape)), turned,
               destination(code.kernel().plan(), job));
  }
}

/// The square with the fewest loads for each element, if that is at most half of `loads_each`.
std::optional<Square> find_square(PlanBuilder& plan, const Job& job, double loads_each) {
  constexpr int64_t kLeastElements = int64_t{1} << 19;
  Value root = job.group.root;
  if (plan.typical(root->elements()) < kLeastElements || root->rank() > 5 || window_of(job.group) != nullptr)
    return std::nullopt;
  const std::span<const Size> shape = root->shape;
  const int widest = std::min(8, 16 / byte_size(root->dtype));
  std::optional<Square> best;
  double fewest = loads_each / 2;
  for (size_t end = 1; end < shape.size() && loads_each >= 1; ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      const Shape parts = {element_count(shape.first(begin)), element_count(shape.subspan(begin, end - begin)),
                           element_count(shape.subspan(end))};
      const Square square{parts, vector_width(parts[1], widest), vector_width(parts[2], widest)};
      if (square.read_width == 1 || square.write_width == 1) continue;
      KernelWriter scratch(plan);
      Emitter code(scratch, square.read_width);
      write_square(code, job, square);
      const double each = static_cast<double>(code.loads()) / (square.read_width * square.write_width);
      if (each > fewest || code.registers().total() > kMostLoadedRegisters) continue;
      fewest = each;
      best = square;
    }
  }
  return best;
}

void write_lines(Emitter& code, const Job& job, int pixels, const Size& portions) {
  Value root = job.group.root;
  const int width = code.width();
  const Size portion = code.coordinate(portions);
  prepare_root(code, job);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    Size offset = portion * width + code.lane();
    if (pixels > 1) {
      const Size vectors = floor_div(root->dim(-1), width);
      offset = (floor_div(portion, vectors) * pixels + pixel) * root->dim(-1) + floor_mod(portion, vectors) * width +
               code.lane();
    }
    const Variable value = code.value(root, reshaped({offset}, {root->elements()}, root->shape));
    code.store(root, offset, value, destination(code.kernel().plan(), job));
  }
}

WrittenJob write_elementwise(KernelWriter& kernel, const Job& job) {
  PlanBuilder& plan = kernel.plan();
  const auto [width, pixels] = portion_for(plan, job.group, job.group.root);
  const Size portions = floor_div(job.group.root->elements(), width * pixels);
  KernelWriter scratch(plan);
  Emitter trial(scratch, width);
  write_lines(trial, job, pixels, portions);
  const std::optional<Square> square = find_square(plan, job, static_cast<double>(trial.loads()) / width);

  Emitter code(kernel, square ? square->read_width : width);
  if (square) {
    write_square(code, job, *square);
  } else {
    write_lines(code, job, pixels, portions);
  }
  if (code.registers().total() > kMostLoadedRegisters) code.load_late();
  return write_threads(kernel, code, square ? square->count() : portions);
}

}  // namespace

Value window_of(const Group& group) {
  const auto found = std::ranges::find_if(group.nodes, [](Value node) { return node->is<op::Unfold>(); });
  return found != group.nodes.end() ? *found : nullptr;
}

Portion portion_for(const PlanBuilder& plan, const Group& group, DType dtype, const Shape& shape,
                    const Size& vectors_along) {
  // A row's moments are merged for each vector.
  const bool reads_moments = std::ranges::any_of(group.nodes, [](Value node) {
    return std::ranges::any_of(node->inputs, [](Value input) { return input->is<op::Moments>(); });
  });
  int widest = std::min(reads_moments ? 16 : 8, 16 / byte_size(dtype));
  Value unfold = window_of(group);
  // A warp reads its indices together only if each thread has one.
  const auto has_index_for_each = [](Value node) {
    return node->is<op::Gather>() && std::ranges::any_of(std::span(node->inputs).subspan(1), [&](Value index) {
             return index->elements() == node->elements() && !index->is<op::Broadcast>();
           });
  };
  if (std::ranges::any_of(group.nodes, has_index_for_each)) widest = 1;
  if (unfold == nullptr) return {vector_width(vectors_along, widest)};
  // Each element is much work, so a thread takes less where that is needed to occupy the GPU.
  const int64_t most = plan.typical(element_count(shape)) / (int64_t{4} * kJobThreads * plan.target().multiprocessors);
  while (widest > 2 && most < widest) widest /= 2;
  Portion best{vector_width(vectors_along, widest)};

  const Window& window = unfold->as<op::Unfold>()->window;
  const Size& line = unfold->dim(static_cast<int>(window.size.size()));
  const int64_t taps = element_count(Shape(window.size.begin(), window.size.end())).value();
  const int64_t rows = taps / window.size.back();
  const int64_t shift =
      window.dilation.back() == 1 ? std::min(window.stride.back(), window.size.back()) : window.size.back();
  const bool has_weights = std::ranges::any_of(group.nodes, [](Value node) { return node->is(Function::Mul); });
  if (!has_weights || vectors_along != unfold->dim(-1) || shape.size() < 2 ||
      !shape[shape.size() - 2].is_multiple_of(line.known_factor()))
    return best;
  const auto loads = [&](int pixels) { return rows * (window.size.back() + (pixels - 1) * shift) + taps; };
  // For each result: a load and its guard for each vector, and a conversion for each element.
  const auto instructions = [&](Portion p) {
    return static_cast<double>(loads(p.pixels)) * (3.0 / p.width + 1) / p.pixels;
  };
  for (const int width : {8, 4, 2}) {
    for (int pixels = 2; pixels <= 8; ++pixels) {
      const Portion portion{width, pixels};
      if (width <= widest && vectors_along.is_multiple_of(width) && line.is_multiple_of(pixels) &&
          width * pixels <= most && loads(pixels) * width * byte_size(dtype) / 4 <= kMostLoadedRegisters &&
          instructions(portion) < instructions(best)) {
        best = portion;
      }
    }
  }
  return best;
}

Job copy_job(Value value, Buffer destination) { return {{Family::Elementwise, value}, destination}; }

int threads_of(const PlanBuilder& plan, const Job& job) {
  return job.group.family == Family::Reduce ? reduction_threads(plan, job.group) : kJobThreads;
}

void add_jobs(PlanBuilder& plan, std::span<const Job> jobs) {
  KernelWriter kernel(plan);
  Geometry launch{0, threads_of(plan, jobs[0])};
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

std::vector<Buffer> dense_buffers(PlanBuilder& plan, std::span<const Value> values) {
  std::vector<Buffer> buffers;
  std::vector<Job> jobs;
  for (Value value : values) {
    Value source = without_reshapes(value);
    const bool is_prepared = value->stage != Stage::Call && plan.phase() == Phase::Call;
    buffers.push_back(is_prepared ? plan.program().given(source) : plan.temporary(bytes_of(source)));
    if (!is_prepared) jobs.push_back(copy_job(source, buffers.back()));
  }
  if (!jobs.empty()) add_jobs(plan, jobs);
  return buffers;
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
  const int width = keeps_last_axis && !options.combine ? portion_for(plan, group, updates).width : 1;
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

  const WrittenJob written = write_threads(kernel, code, vectors);
  kernel.finish("scatter", "  const Arguments::Index block = block_x();\n" + written.statements,
                {written.blocks, kJobThreads});
}

}  // namespace tensorweld::cuda
