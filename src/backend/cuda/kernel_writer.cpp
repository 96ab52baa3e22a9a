#include "backend/cuda/kernel_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "ir/printer.h"

namespace tensorweld::cuda {

std::string_view device_type(DType dtype) {
  // In the order of DType.
  constexpr std::array<std::string_view, 14> kNames = {"bool",     "int8_t",   "uint8_t", "int16_t",  "uint16_t",
                                                       "int32_t",  "uint32_t", "int64_t", "uint64_t", "Half",
                                                       "BFloat16", "float",    "double",  "Float8"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string_view combiner_of(Reduction reduction) {
  // In the order of Reduction. They are qualified, since a problem may have members of these names.
  constexpr std::array<std::string_view, 4> kNames = {"tensorweld::Sum", "tensorweld::Product", "tensorweld::Min",
                                                      "tensorweld::Max"};
  return kNames[static_cast<size_t>(reduction)];
}

std::string literal_code(DType dtype, uint64_t bits) {
  return formatted("bit_cast<{}>(uint{}_t{{{:#x}}})", device_type(dtype), 8 * byte_size(dtype), bits);
}

std::string float_literal(double value) { return formatted("{:a}F", static_cast<double>(static_cast<float>(value))); }

std::string size_code(const Size& size, const std::function<std::string(const Size::Atom&)>& atom_code) {
  std::string code;
  const auto append = [&](int64_t coefficient, std::vector<std::string> factors) {
    if (std::abs(coefficient) != 1 || factors.empty()) factors.push_back(std::to_string(std::abs(coefficient)));
    code += coefficient < 0 ? (code.empty() ? "-" : " - ") : (code.empty() ? "" : " + ");
    code += formatted("{}", fmt::join(factors, " * "));
  };
  for (const Size::Term& term : size.terms()) {
    std::vector<std::string> factors;
    for (const auto& factor : term.factors) factors.push_back(atom_code(*factor));
    append(term.coefficient, std::move(factors));
  }
  if (size.offset() != 0 || code.empty()) append(size.offset(), {});
  return code;
}

void Problem::add(std::string_view code) {
  for (size_t start = 0; start < code.size();) {
    const size_t end = std::min(code.find('\n', start), code.size());
    members_ += formatted("  {}\n", code.substr(start, end - start));
    start = end + 1;
  }
}

std::string KernelWriter::pointer(Buffer buffer, DType dtype) {
  const std::string type = formatted("{}*", device_type(dtype));
  for (const Parameter& parameter : parameters_) {
    const auto* known = std::get_if<Buffer>(&parameter.argument);
    if (known != nullptr && *known == buffer && parameter.type == type) return parameter.name;
  }
  return parameters_.emplace_back(Parameter{type, formatted("tensor{}", parameters_.size()), buffer}).name;
}

std::string KernelWriter::size_argument(const Size& size) {
  reach(size);
  for (const Parameter& parameter : parameters_) {
    const auto* known = std::get_if<Size>(&parameter.argument);
    if (known != nullptr && *known == size && parameter.type == "Index") return parameter.name;
  }
  return parameters_.emplace_back(Parameter{"Index", formatted("size{}", parameters_.size()), size}).name;
}

std::string KernelWriter::tensor_map(TensorMap map) {
  return parameters_.emplace_back(Parameter{"const TensorMap&", formatted("map{}", parameters_.size()), std::move(map)})
      .name;
}

std::string KernelWriter::turn_round() {
  runs_backward_ = !plan_->last_step_ran_backward;
  // As an argument, it leaves kernels of both directions one.
  parameters_.push_back({"Index", "backward", Size(runs_backward_ ? 1 : 0)});
  return "backward != 0";
}

std::string KernelWriter::raise(const std::string& message, std::string_view owner) {
  const std::string flag = pointer({Buffer::Space::Fault}, DType::UInt32);
  // The code is an argument, so that kernels which differ only in their layer's name stay one.
  const Size code = plan_->program().fault(message);
  return formatted("*{0}{1} = {0}{2};", owner, flag, size_argument(code));
}

std::string KernelWriter::add_problem(const Problem& problem) {
  std::string name = formatted("Problem{}", problems_.size());
  problems_.push_back(formatted("struct {0} : Arguments {{\n  using P = {0};\n{1}}};\n", name, problem.members()));
  return name;
}

std::string KernelWriter::run(std::string_view kernel_template, const Problem& problem) {
  return formatted("  const {} p{{arguments}};\n  {}(p).run();\n", add_problem(problem), kernel_template);
}

void KernelWriter::describe(const Group& group) {
  const auto add = [](std::vector<std::string>& list, std::string_view entry) {
    if (!entry.empty() && std::ranges::find(list, entry) == list.end()) list.emplace_back(entry);
  };
  for (Value node : group.nodes) {
    if (node->is_view() || node->is<op::Cast>() || node->inputs.empty()) continue;
    add(operations_, name_of(*node));
    add(layers_, node->layer);
  }
  if (layers_.empty()) add(layers_, group.root->layer);
}

void KernelWriter::finish(std::string_view name, std::string_view body, const Geometry& launch,
                          std::string_view tiling) {
  std::string members;
  std::vector<std::string> declarations;
  std::vector<std::string> initialisers;
  std::vector<Argument> arguments;
  for (Parameter& parameter : parameters_) {
    const bool is_size = std::holds_alternative<Size>(parameter.argument);
    const bool is_map = std::holds_alternative<TensorMap>(parameter.argument);
    members += formatted("  {} {};\n", parameter.type, parameter.name);
    declarations.push_back(formatted("{} {}",
                                     is_size  ? "int64_t"
                                     : is_map ? "TW_BY_VALUE TensorMap"
                                              : parameter.type,
                                     parameter.name));
    initialisers.push_back(is_size ? formatted("static_cast<Arguments::Index>({})", parameter.name) : parameter.name);
    arguments.push_back(std::move(parameter.argument));
  }
  members += "  bool joins_previous;\n";
  declarations.emplace_back("int64_t joins_previous");
  initialisers.emplace_back("joins_previous != 0");
  std::string source;
  for (const std::string& header : headers_) {
    source += formatted("#include \"backend/cuda/kernels/{}.cuh\"\n", header);
  }
  source += formatted("\nusing namespace tensorweld;\n\nstruct Arguments {{\n  using Index = {};\n{}}};\n\n{}\n",
                      is_large_ ? "int64_t" : "int", members, fmt::join(problems_, "\n"));
  source += formatted(
      "TW_KERNEL({}, {}) {}({}) {{\n  const Arguments arguments{{{}}};\n{}  outlast_previous_kernel(arguments);\n}}\n",
      launch.threads, launch.resident_blocks, name, fmt::join(declarations, ", "), fmt::join(initialisers, ", "), body);

  const int kernel = plan_->program().add_kernel(
      {std::string(name), std::move(source), {}, launch.threads, launch.shared_bytes, launch.cluster});
  std::string detail =
      formatted("{}{}{}", tiling, tiling.empty() || operations_.empty() ? "" : ": ", fmt::join(operations_, " "));
  plan_->last_step_ran_backward = runs_backward_;
  plan_->add_step({kernel,
                   {launch.blocks, plan_->variant().serves, launch.serves},
                   std::move(arguments),
                   {std::string(name), std::move(detail), std::move(layers_)}});
}

}  // namespace tensorweld::cuda
