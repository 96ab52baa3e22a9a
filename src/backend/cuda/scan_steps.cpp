#include <cstring>

#include "backend/cuda/accessor.h"
#include "backend/cuda/candidates.h"
#include "backend/cuda/lines.h"
#include "ir/element.h"

namespace tensorweld::cuda {
namespace {

struct Scanned {
  Lines lines;
  Reduction reduction;
  DType dtype;
  Buffer output;
  /// Writes the accessor Input, for vectors of the given width.
  std::function<std::string(KernelWriter&, int)> reader;
  Size serves = 1;
};

Problem problem_of(KernelWriter& kernel, const Scanned& scan, int width) {
  const DType total = compute_type(scan.dtype);
  uint64_t identity = 0;
  with_element(total, [&]<class T>(T) {
    const T value = identity_of<T>(scan.reduction);
    std::memcpy(&identity, &value, sizeof(value));
  });
  Problem problem;
  problem.add(formatted("using Element = {};\nusing Total = {};\nusing Combine = {};", device_type(scan.dtype),
                        device_type(total), combiner_of(scan.reduction)));
  problem.getter("Total", "identity", literal_code(total, identity));
  scan.lines.describe(kernel, problem);
  add_pointer(kernel, problem, "output", scan.output, scan.dtype);
  problem.add(scan.reader(kernel, width));
  kernel.include("scan");
  return problem;
}

void add_row_scan(PlanBuilder& plan, const Group& group, const Scanned& scan, bool may_chain) {
  const auto& [rows, length, stride] = scan.lines;
  const int total_bytes = byte_size(compute_type(scan.dtype));
  const int width = vector_width(length, std::min(8, 16 / byte_size(scan.dtype)));
  const int64_t vectors = divide_up(length.typical(), width);
  const int64_t multiprocessors = plan.target().multiprocessors;
  // A thread takes several vectors only once every multiprocessor has plenty of threads, or the block is full.
  const int64_t most_steps = width * byte_size(scan.dtype) >= 16 ? 4 : 8;
  const int64_t wanted_steps = std::clamp<int64_t>(rows.typical() * vectors / (1024 * multiprocessors), 1, most_steps);
  const int lanes =
      power_of_two_within(std::max(divide_up(vectors, wanted_steps), std::min<int64_t>(vectors, 8)), 1, kLineThreads);
  const int64_t steps = std::clamp<int64_t>(divide_up(vectors, lanes), 1, most_steps);
  const Size tiles = ceil_div(length, lanes * steps * width);
  const bool chained = may_chain && tiles.typical() > 2 && rows.typical() < 8 * multiprocessors;

  KernelWriter kernel(plan);
  kernel.describe(group);
  Problem problem = problem_of(kernel, scan, width);
  problem.constant("kWidth", width);
  problem.constant("kLanes", lanes);
  problem.constant("kSteps", steps);
  problem.constant("kChained", chained);
  if (chained) {
    const Size words = rows * (tiles + floor_div(tiles, kLineThreads)) * (total_bytes == 8 ? 2 : 1);
    add_pointer(kernel, problem, "posts", cleared_words(plan, group, words), DType::UInt64);
  }
  const Size blocks = chained ? rows * tiles : scan.lines.unless_empty(ceil_div(rows, kLineThreads / lanes));
  kernel.finish("scan", formatted("  scan_rows({}{{arguments}});\n", kernel.add_problem(problem)),
                {.blocks = blocks,
                 .threads = kLineThreads,
                 .shared_bytes = kLineThreads / kWarp * total_bytes,
                 .serves = scan.serves});
}

void add_column_scan(PlanBuilder& plan, const Group& group, const Scanned& scan) {
  const auto& [rows, length, stride] = scan.lines;
  const int steps = power_of_two_within(length.typical(), 1, 8);
  const int64_t to_fill_gpu = int64_t{1024} * plan.target().multiprocessors / std::max<int64_t>(rows.typical(), 1);
  const int lanes = power_of_two_within(std::min(to_fill_gpu, divide_up(length.typical(), steps)), 1, kWarp);
  KernelWriter kernel(plan);
  kernel.describe(group);
  Problem problem = problem_of(kernel, scan, 1);
  problem.constant("kLanes", lanes);
  problem.constant("kSteps", steps);
  kernel.finish("scan", formatted("  scan_columns({}{{arguments}});\n", kernel.add_problem(problem)),
                {scan.lines.unless_empty(ceil_div(rows, kLineThreads / lanes)), kLineThreads,
                 kLineThreads * byte_size(compute_type(scan.dtype))});
}

}  // namespace

Buffer cleared_words(PlanBuilder& plan, const Group& group, const Size& words) {
  const Buffer buffer = plan.temporary(words * 8);
  KernelWriter kernel(plan);
  kernel.describe(group);
  kernel.include("scan");
  Problem problem;
  problem.constant("kThreads", kLineThreads);
  kernel.add_size(problem, "words", words);
  add_pointer(kernel, problem, "output", buffer, DType::UInt64);
  kernel.finish("clear", formatted("  clear_words({}{{arguments}});\n", kernel.add_problem(problem)),
                {ceil_div(words, kLineThreads), kLineThreads});
  return buffer;
}

void add_running_counts(PlanBuilder& plan, const Group& group, const Lines& lines, Buffer counts, const Size& serves) {
  const auto reader = [&](KernelWriter& kernel, int width) {
    AccessorCode code(kernel);
    const Size row = code.coordinate(lines.rows);
    const std::string offset = code.index(row * lines.length + code.coordinate(lines.length, width));
    const std::string load =
        formatted("$ = read<{}>(p.{} + ({}));", width, kernel.pointer(counts, DType::UInt32), offset);
    const std::string result = code.load(vector_type(DType::UInt32, width), load, AccessorCode::Call::Fetch);
    return code.to_struct("Input", {}, result);
  };
  add_row_scan(plan, group, {lines, Reduction::Sum, DType::UInt32, counts, reader, serves}, false);
}

void add_scan(PlanBuilder& plan, const Group& group) {
  Value node = group.anchor;
  const op::Scan& options = *node->as<op::Scan>();
  const auto reader = [&](KernelWriter& kernel, int width) {
    return line_reader(kernel, node->inputs[0], options.axis, compute_type(node->dtype), width);
  };
  const Scanned scan{Lines::along(node->shape, options.axis), options.reduction, node->dtype, plan.storage(node).buffer,
                     reader};
  if (scan.lines.stride == 1) return add_row_scan(plan, group, scan, true);
  add_column_scan(plan, group, scan);
}

}  // namespace tensorweld::cuda
