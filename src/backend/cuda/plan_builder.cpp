#include "backend/cuda/plan_builder.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace tensorweld::cuda {

ProgramBuilder::ProgramBuilder(Graph& graph, const Target& target, Choices& choices)
    : graph_(&graph), choices_(&choices), program_{target, graph.signature()} {
  int64_t bytes = 0;
  // Tables do not count, since a call reads little of them.
  for (Value node : graph.nodes()) {
    if (node->is<op::MatMul>() && (node->inputs[1]->stage != Stage::Call || has_lines_in_input(*node))) {
      bytes += bytes_of(node->inputs[1]).typical();
    }
  }
  weights_outgrow_l2_ = bytes > target.l2_bytes / 2;
}

Buffer ProgramBuilder::given(Value value) {
  if (const auto* input = value->as<op::Input>()) return {Buffer::Space::Input, input->index};
  if (const auto* weight = value->as<op::Weight>()) return {Buffer::Space::Weight, weight->index};
  const auto [entry, is_new] = given_.try_emplace(value);
  if (!is_new) return entry->second;
  if (const auto* constant = value->as<op::Constant>()) {
    entry->second = {Buffer::Space::Constant, static_cast<int>(program_.constants.size())};
    program_.constants.push_back(constant->bytes);
  } else {
    entry->second = {Buffer::Space::Prepared, static_cast<int>(program_.prepared_bytes.size())};
    program_.prepared_bytes.push_back(bytes_of(value).value());
    prepared_.emplace_back(value, entry->second);
  }
  return entry->second;
}

int ProgramBuilder::fault(const std::string& message) {
  std::vector<std::string>& faults = program_.faults;
  const auto index = std::ranges::find(faults, message) - faults.begin();
  if (index == std::ssize(faults)) faults.push_back(message);
  return static_cast<int>(index) + 1;
}

int ProgramBuilder::add_kernel(Kernel kernel) {
  const auto [entry, is_new] = kernels_.try_emplace(formatted("{} {}", kernel.shared_bytes, kernel.source),
                                                    static_cast<int>(program_.kernels.size()));
  if (is_new) program_.kernels.push_back(std::move(kernel));
  return entry->second;
}

std::optional<StridedView> PlanBuilder::view_in_memory(Value value, const Shape& shape) const {
  return strided_view(value, shape, [&](Value base) { return is_in_memory(base); });
}

const Storage& PlanBuilder::storage(Value value) {
  if (!has_storage(value)) {
    const bool given = is_given(value, phase_);
    assign(value, {given ? program_->given(value) : temporary(bytes_of(value)), given});
  }
  return storages_.at(value);
}

void PlanBuilder::add_step(Step step) {
  step.joins_previous = std::exchange(next_step_joins, false);
  if (step.joins_previous) step.summary.detail += " (beside the step before)";
  plan().steps.push_back(std::move(step));
}

int PlanBuilder::shared_bytes_before() const {
  // A step that joins a wave starts only with the wave's work, and so gains nothing by fitting beside it.
  if (next_step_joins) return target().shared_bytes_per_block;
  int most = 0;
  for (auto step = plan().steps.rbegin(); step != plan().steps.rend(); ++step) {
    most = std::max(most, program_->program().kernels[step->kernel].shared_bytes);
    if (!step->joins_previous) break;
  }
  return most;
}

TensorMap tensor_map_of(PlanBuilder& plan, const StridedView& view, const Shape& shape) {
  const int bytes = byte_size(view.base->dtype);
  TensorMap map{plan.storage(view.base).buffer, view.offset * bytes, {1, 1, 1, 1}, {16, 16, 16}};
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = shape.size() - 1 - i;
    map.shape.at(i) = i == 0 ? floor_div(shape[axis] * bytes, 2) : shape[axis];
    if (i > 0 && shape[axis] != 1) map.strides.at(i - 1) = view.strides[axis] * bytes;
  }
  return map;
}

Buffer PlanBuilder::temporary(const Size& bytes) const {
  plan().temporary_bytes.push_back(bytes * variant_.serves);
  return {Buffer::Space::Temporary, static_cast<int>(plan().temporary_bytes.size()) - 1};
}

}  // namespace tensorweld::cuda
