// The operations that always have kernels to themselves.
#include <fmt/ranges.h>

#include <bit>

#include "backend/cuda/emitter.h"
#include "backend/cuda/lines.h"
#include "backend/cuda/nvrtc.h"
#include "backend/cuda/steps.h"

namespace tensorweld::cuda {
namespace {

void add_suppress(PlanBuilder& plan, const Group& group) {
  constexpr int kThreads = 1024;
  constexpr int kSharedBytes = 5120;
  Value node = group.anchor;
  Value boxes = node->inputs[0];
  KernelWriter kernel(plan);
  kernel.describe(group);
  kernel.include("suppress");
  kernel.reach(node->elements());
  Problem problem;
  problem.constant("kThreads", kThreads);
  problem.constant("kSharedBytes", kSharedBytes);
  kernel.add_size(problem, "length", boxes->dim(1));
  kernel.add_size(problem, "most", node->dim(1));
  add_pointer(kernel, problem, "output", plan.storage(node).buffer, DType::Int64);
  add_pointer(kernel, problem, "kept_boxes", plan.temporary(node->elements() * 16), DType::Float32);
  add_pointer(kernel, problem, "kept_labels", plan.temporary(node->elements() * 4), DType::Int32);
  problem.add(Reader(kernel, boxes, boxes->shape, 4).to_struct("Boxes", DType::Float32));
  problem.add(Reader(kernel, node->inputs[1], node->inputs[1]->shape, 1).to_struct("Labels", DType::Int32));
  problem.add(Reader(kernel, node->inputs[2], {1}, 1).to_struct("Threshold", DType::Float32));
  kernel.finish("suppress", kernel.run("Suppressor", problem),
                {node->dim(0) * min(node->dim(1), 1), kThreads, kSharedBytes});
}

Buffer operand_buffer(PlanBuilder& plan, Value operand) {
  if (operand->elements() == 0) return plan.temporary(0);
  Value source = without_reshapes(operand);
  return plan.is_in_memory(source) ? plan.storage(source).buffer : dense_buffer(plan, operand);
}

Buffer result_buffer(PlanBuilder& plan, Value custom, int index) {
  for (Value node : plan.program().graph().nodes()) {
    if (node->op == Op(op::Result{index}) && node->inputs[0] == custom) return plan.storage(node).buffer;
  }
  const Port& unused = custom->results()[index];
  return plan.temporary(element_count(unused.shape) * byte_size(unused.dtype));
}

/// The source with each kernel made a function that ours can call.
std::string as_called_functions(std::string source) {
  using Replacement = std::pair<std::string_view, std::string_view>;
  for (const auto& [word, macro] :
       {Replacement{"__global__", "TW_CALLED"}, Replacement{"__launch_bounds__", "TW_IGNORED"}}) {
    for (size_t at = 0; (at = source.find(word, at)) != std::string::npos;) source.replace(at, word.size(), macro);
  }
  return source;
}

void add_custom(PlanBuilder& plan, Value node) {
  const op::Custom& custom = *node->as<op::Custom>();
  Step step{.grid = custom.grid, .summary = {"custom", custom.kernel, {node->layer}}};
  step.grid[1] *= plan.variant().serves;
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  const auto pass = [&](Argument argument) {
    const bool is_size = std::holds_alternative<Size>(argument);
    const std::string name = formatted("tensorweld_{}", parameters.size());
    parameters.push_back(formatted("{} {}", is_size ? "int64_t" : "void*", name));
    arguments.push_back(is_size ? name : formatted("tensorweld::AnyPointer{{{}}}", name));
    step.arguments.push_back(std::move(argument));
  };
  for (Value operand : node->inputs) pass(operand_buffer(plan, operand));
  for (int i = 0; i < std::ssize(custom.results); ++i) pass(result_buffer(plan, node, i));
  for (const auto& scalar : custom.scalars) {
    if (const auto* size = std::get_if<Size>(&scalar)) {
      pass(*size);
    } else {
      arguments.push_back("tensorweld::" +
                          literal_code(DType::Float64, std::bit_cast<uint64_t>(std::get<double>(scalar))));
    }
  }
  parameters.emplace_back("int64_t tensorweld_joins");
  std::string source = formatted(
      "#include \"backend/cuda/kernels/custom.cuh\"\n#line 1 \"{0}\"\n{1}\n\n"
      "TW_KERNEL({2}, 1) {5}({3}) {{\n  const tensorweld::InWave tensorweld_wave(tensorweld_joins);\n  {0}({4});\n}}\n",
      custom.kernel, as_called_functions(custom.source), custom.threads, fmt::join(parameters, ", "),
      fmt::join(arguments, ", "), kCustomKernel);
  step.kernel = plan.program().add_kernel(
      {std::string(kCustomKernel), std::move(source), {}, custom.threads, custom.shared_bytes});
  plan.add_step(std::move(step));
}

}  // namespace

void add_solo(PlanBuilder& plan, const Group& group) {
  Value node = group.anchor;
  if (node->is<op::Scan>()) add_scan(plan, group);
  if (node->is<op::Sort>()) add_sort(plan, group);
  if (node->is<op::Suppress>()) add_suppress(plan, group);
  // This also writes the Results, which have no steps of their own.
  if (node->is<op::Custom>()) add_custom(plan, node);
}

}  // namespace tensorweld::cuda
