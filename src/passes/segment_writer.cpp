#include "passes/segment_writer.h"

#include <algorithm>

namespace tensorweld {
namespace {

Value copy_into(SegmentWriter::Segment& segment, Value node) {
  std::vector<Value> inputs;
  for (Value input : node->inputs) inputs.push_back(segment.copies.at(input));
  return segment.copies[node] = segment.graph.add(node->op, std::move(inputs), node->dtype, node->shape, node->layer);
}

}  // namespace

SegmentWriter::SegmentWriter(const Graph& graph, std::vector<Source> sources, const SegmentWriter* outer, int& slots)
    : graph_(&graph),
      uses_(graph),
      sources_(std::move(sources)),
      outer_(outer),
      slot_count_(&slots),
      slots_(graph.nodes().size(), -1),
      homes_(graph.nodes().size()) {
  for (Value node : graph.nodes()) {
    if (const auto* input = node->as<op::Input>()) {
      slots_[node->id] = sources_.at(input->index).slot;
      is_repeated_.push_back(slots_[node->id] < 0);
      continue;
    }
    const bool is_cheap = node->inputs.empty() || node->is_view() || node->is_elementwise() || is_constant(node->shape);
    is_repeated_.push_back(is_cheap && node->results().empty() && !node->is_control() &&
                           std::ranges::all_of(node->inputs, [&](Value input) { return is_repeated(input); }));
  }
}

std::vector<Value> SegmentWriter::compute(const std::vector<Value>& values) {
  Segment& segment = segments_.back();
  std::vector<bool> is_wanted(graph_->nodes().size());
  std::vector<Value> wanted;
  const auto want = [&](Value value) {
    if (is_wanted[value->id] || segment.copies.contains(value)) return;
    is_wanted[value->id] = true;
    wanted.push_back(value);
  };
  std::ranges::for_each(values, want);
  for (size_t i = 0; i < wanted.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    Value node = wanted[i];
    if (is_repeated(node) || comes_by_slot(node)) continue;
    std::ranges::for_each(node->inputs, want);
    if (node->is<op::Custom>()) std::ranges::for_each(uses_.users(node), want);
  }

  std::ranges::sort(wanted, {}, &Node::id);
  for (Value node : wanted) {
    if (is_repeated(node)) {
      repeat(node, segment);
    } else if (comes_by_slot(node)) {
      segment.inputs.push_back(use(slot_of(node)));
      segment.copies[node] = segment.graph.add_input(node->layer, node->dtype, node->shape);
    } else {
      copy_into(segment, node);
      if (!node->is_view()) homes_[node->id] = &segment;
    }
  }
  std::vector<Value> copies;
  for (Value value : values) copies.push_back(segment.copies.at(value));
  return copies;
}

std::vector<int> SegmentWriter::slots_of(const std::vector<Value>& values) {
  const auto is_missing = [&](Value value) { return slots_[value->id] < 0 && homes_[value->id] == nullptr; };
  std::vector<Value> missing;
  std::ranges::copy_if(values, std::back_inserter(missing), is_missing);
  compute(missing);
  std::vector<int> slots;
  for (Value value : values) {
    if (is_missing(value)) slots_[value->id] = store(segments_.back().copies.at(value));
    slots.push_back(use(slot_of(value)));
  }
  return slots;
}

int SegmentWriter::use(int slot) {
  last_uses_[slot] = segments_.size() - 1;
  return slot;
}

bool SegmentWriter::comes_by_slot(Value value) const { return slots_[value->id] >= 0 || homes_[value->id] != nullptr; }

int SegmentWriter::slot_of(Value value) {
  int& slot = slots_[value->id];
  if (slot < 0) slot = store(*homes_[value->id], homes_[value->id]->copies.at(value));
  return slot;
}

int SegmentWriter::store(Segment& segment, Value node) {
  segment.graph.add_output(node->layer, node);
  return use(segment.outputs.emplace_back((*slot_count_)++));
}

Value SegmentWriter::repeat(Value value, Segment& segment) const {
  if (const auto found = segment.copies.find(value); found != segment.copies.end()) return found->second;
  if (const auto* input = value->as<op::Input>()) {
    return segment.copies[value] = outer_->repeat(sources_[input->index].outer, segment);
  }
  if (const auto* weight = value->as<op::Weight>()) {
    segment.weights.push_back(weight->index);
    return segment.copies[value] =
               segment.graph.add_weight(graph_->weights()[weight->index].name, value->dtype, value->shape);
  }
  for (Value input : value->inputs) repeat(input, segment);
  return copy_into(segment, value);
}

}  // namespace tensorweld
