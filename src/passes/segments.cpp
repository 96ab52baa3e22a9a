#include "passes/segments.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "ir/verifier.h"
#include "passes/rounds.h"
#include "passes/segment_writer.h"

namespace tensorweld {
namespace {

using Source = SegmentWriter::Source;

/// What a branch or a loop has been given by the round that it is in.
struct Operands {
  Value node;
  Size condition;
  std::vector<int> initial;  ///< The slots of a loop's carried values, then of its index if it uses that.
  std::vector<Source> sources;
  std::vector<int> results;
};

/// The sizes and conditions for which a round waits.
struct Wait {
  std::vector<Value> values;
  instruction::Read read;
};

bool uses_index(const op::While& loop) { return Uses(*loop.body).is_live(loop.body->inputs()[0].value); }

class Cutter {
 public:
  Segments cut(const Graph& graph) {
    Sequence& sequence = result_.sequence;
    sequence.signature = graph.signature();
    const int inputs = static_cast<int>(graph.inputs().size());
    sequence.slots = inputs + static_cast<int>(graph.outputs().size());
    std::vector<Source> sources;
    for (const Port& input : sequence.signature.inputs) {
      add_names(known_, input.shape);
      sources.push_back({static_cast<int>(sources.size())});
    }
    add_graph(graph, std::move(sources), nullptr, [&](SegmentWriter& writer, Wait& /*wait*/) {
      SegmentWriter::Segment& last = writer.segments().back();
      const std::vector<Value> results = writer.compute(graph.results());
      auto result = results.begin();
      for (const Graph::Named& output : graph.outputs()) {
        last.graph.add_output(output.name, *result++);
        last.outputs.push_back(inputs + static_cast<int>(last.outputs.size()));
      }
      for (const Graph::Update& update : graph.updates())
        last.graph.add_update(writer.compute({update.input})[0], *result++);
    });
    return std::move(result_);
  }

 private:
  /// Asks the last round for a graph's results.
  using Finish = std::function<void(SegmentWriter&, Wait&)>;

  /// Adds the instructions of a graph. The slots that its last round uses stay filled.
  void add_graph(const Graph& graph, std::vector<Source> sources, const SegmentWriter* outer, const Finish& finish) {
    const int first_slot = result_.sequence.slots;
    const std::vector<Round> rounds = find_rounds(graph, known_);
    const Uses uses(graph);
    SegmentWriter writer(graph, std::move(sources), outer, result_.sequence.slots);
    // A later round adds outputs to earlier segments, so all are written before any is added to the sequence.
    std::vector<Wait> waits(rounds.size());
    std::vector<std::vector<Operands>> blocks(rounds.size());
    for (size_t i = 0; i < rounds.size(); ++i) {
      writer.begin_segment();
      for (Value node : rounds[i].controls) {
        if (const auto* read = node->as<op::ReadSize>()) {
          wait_for(waits[i], node->inputs[0], read->size, node->layer);
        } else {
          blocks[i].push_back(operands_of(node, uses, writer, waits[i]));
        }
      }
      if (i + 1 == rounds.size()) finish(writer, waits[i]);
      pack(waits[i], writer);
    }

    for (size_t i = 0; i < rounds.size(); ++i) {
      for (Value node : rounds[i].requirements) {
        add(instruction::Require{node->as<op::Require>()->holds, message_of(*node, node->as<op::Require>()->message)});
      }
      add_segment(writer.segments()[i]);
      if (!waits[i].values.empty()) add(std::move(waits[i].read));
      for (const Operands& block : blocks[i])
        block.node->is<op::If>() ? add_branch(block, writer) : add_loop(block, writer);
      instruction::Release release;
      for (const auto& [slot, round] : writer.last_uses()) {
        if (slot >= first_slot && round == i) release.slots.push_back(slot);
      }
      if (i + 1 < rounds.size()) add(std::move(release));
    }
  }

  static std::string message_of(const Node& node, std::string_view message) {
    return node.layer.empty() ? std::string(message) : formatted("layer '{}': {}", node.layer, message);
  }

  void wait_for(Wait& wait, Value value, const Size& name, const std::string& layer) {
    add_names(known_, {&name, 1});
    wait.values.push_back(value);
    wait.read.names.push_back(name);
    wait.read.layers.push_back(layer);
  }

  Size condition_of(Value condition, Wait& wait, const std::string& layer) {
    if (const std::optional<Size> known = known_size(condition)) return *known;
    Size name = new_name("condition", 1);
    wait_for(wait, condition, name, layer);
    return name;
  }

  /// One vector has all that a round waits for, so that one copy brings it to the host.
  static void pack(Wait& wait, SegmentWriter& writer) {
    if (wait.values.empty()) return;
    Builder b(writer.segments().back().graph);
    b.set_layer(wait.read.layers[0]);
    std::vector<Value> parts = writer.compute(wait.values);
    for (Value& part : parts) part = b.reshape(b.cast(part, DType::Int64), {1});
    wait.read.slot = writer.store(b.concat(parts, 0));
  }

  /// Slots whose tensors a block may give as its results. None is an input that the last segment overwrites.
  std::vector<int> movable_slots(SegmentWriter& writer, const std::vector<Value>& values) const {
    std::vector<int> slots = writer.slots_of(values);
    const std::vector<Port>& inputs = result_.sequence.signature.inputs;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] < std::ssize(inputs) && inputs[slots[i]].updated)
        slots[i] = writer.store(writer.compute({values[i]})[0]);
    }
    return slots;
  }

  Operands operands_of(Value node, const Uses& uses, SegmentWriter& writer, Wait& wait) {
    Operands operands{node, condition_of(node->inputs[0], wait, node->layer)};
    const auto* loop = node->as<op::While>();
    const auto captured = node->inputs.begin() + 1 + (loop != nullptr ? loop->carried : 0);
    operands.initial = movable_slots(writer, {node->inputs.begin() + 1, captured});
    if (loop != nullptr && uses_index(*loop)) {
      operands.initial.push_back(
          writer.store(Builder(writer.segments().back().graph).scalar(int64_t{0}, DType::Int64)));
    }
    for (Value value : std::span(captured, node->inputs.end())) {
      operands.sources.push_back(writer.is_repeated(value) ? Source{-1, value} : Source{writer.slots_of({value})[0]});
    }
    for (size_t i = 0; i < node->results().size(); ++i) operands.results.push_back(writer.use(new_slot()));
    for (Value result : uses.users(node)) writer.assign(result, operands.results[result->as<op::Result>()->index]);
    for (const Port& result : node->results()) {
      for (const Size& size : result.shape) {
        const bool is_name = size.symbols() == Shape{size};
        if (is_name && known_.insert(size.to_string()).second) definers_[size.to_string()] = node;
      }
    }
    return operands;
  }

  /// Makes `let` give the names in `shape` that `node` defines their values in `values`.
  void bind(instruction::Let& let, Value node, std::span<const Size> shape, std::span<const Size> values) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto found = definers_.find(shape[axis].to_string());
      if (found == definers_.end() || found->second != node) continue;
      let.names.push_back(shape[axis]);
      let.values.push_back(values[axis]);
    }
  }

  void add_branch(const Operands& operands, const SegmentWriter& outer) {
    const op::If& branch = *operands.node->as<op::If>();
    const auto add_side = [&](const Graph& graph, std::span<const Source> sources) {
      const int first_slot = result_.sequence.slots;
      const std::vector<Value> results = graph.results();
      std::vector<int> slots;
      add_graph(graph, {sources.begin(), sources.end()}, &outer,
                [&](SegmentWriter& writer, Wait& /*wait*/) { slots = movable_slots(writer, results); });
      instruction::Let let;
      for (size_t i = 0; i < results.size(); ++i) bind(let, operands.node, branch.results[i].shape, results[i]->shape);
      add(std::move(let));
      add(instruction::Move{operands.results, std::move(slots)});
      release_from(first_slot);
    };
    const size_t count = branch.then->inputs().size();
    const size_t skip_then = add(instruction::Jump{operands.condition});
    add_side(*branch.then, std::span(operands.sources).first(count));
    const size_t skip_otherwise = add(instruction::Jump{0});
    land(skip_then);
    add_side(*branch.otherwise, std::span(operands.sources).subspan(count));
    land(skip_otherwise);
  }

  void add_loop(const Operands& operands, const SegmentWriter& outer) {
    Value node = operands.node;
    const op::While& loop = *node->as<op::While>();
    const std::vector<Value> outputs = loop.body->results();
    const Size count = new_name("iteration", Size::kUnbounded);
    const Size goes_on = new_name("goes_on", 1);
    const int first_slot = new_slot();
    // The index is carried on the device, where the body reads it.
    const bool has_index = uses_index(loop);
    std::vector<int> carried(operands.results.begin(), operands.results.begin() + loop.carried);
    std::vector<Source> sources{{first_slot}};
    for (const int slot : carried) sources.push_back({slot});
    std::ranges::copy(operands.sources, std::back_inserter(sources));
    if (has_index) carried.push_back(first_slot);

    instruction::Let before{{count, goes_on}, {0, operands.condition}};
    for (int i = 0; i < std::ssize(loop.results); ++i) {
      const Shape& shape = loop.results[i].shape;
      bind(before, node, shape, i < loop.carried ? node->inputs[1 + i]->shape : Shape(shape.size()));
    }
    add(std::move(before));
    add(instruction::Move{carried, operands.initial});
    const size_t top = add(instruction::Jump{loop.limit ? min(goes_on, is_less(count, *loop.limit)) : goes_on});

    instruction::Let after{{count}, {count + 1}};
    std::vector<int> slots;
    int next_index = -1;
    add_graph(*loop.body, std::move(sources), &outer, [&](SegmentWriter& writer, Wait& wait) {
      slots = movable_slots(writer, {outputs.begin() + 1, outputs.end()});
      after.names.push_back(goes_on);
      after.values.push_back(condition_of(outputs[0], wait, node->layer));
      if (!has_index) return;
      Builder b(writer.segments().back().graph);
      Value index = writer.compute({loop.body->inputs()[0].value})[0];
      next_index = writer.store(b.add(index, b.scalar(int64_t{1}, DType::Int64)));
    });
    for (int i = 0; i < std::ssize(loop.results); ++i) {
      Shape shape = outputs[1 + i]->shape;
      if (i >= loop.carried) {
        add_to_stack(*node, loop.results[i].shape, outputs[1 + i], count, operands.results[i], slots[i]);
        shape.insert(shape.begin(), count + 1);
      }
      bind(after, node, loop.results[i].shape, shape);
    }
    slots.resize(loop.carried);
    if (has_index) slots.push_back(next_index);
    add(std::move(after));
    add(instruction::Move{carried, std::move(slots)});
    release_from(first_slot + 1);
    add(instruction::Jump{0, static_cast<int>(top)});
    land(top);
    add(instruction::Release{{first_slot}});
  }

  void add_to_stack(const Node& loop, const Shape& stacked, Value value, const Size& count, int stack, int slot) {
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (stacked[1 + axis] == value->dim(axis)) continue;
      add(instruction::Require{max(is_equal(count, 0), is_equal(stacked[1 + axis], value->dim(axis))),
                               message_of(loop, "expected values of one shape to stack from every iteration")});
    }
    add(instruction::Append{stack, slot, value->elements() * byte_size(value->dtype), count});
  }

  void add_segment(SegmentWriter::Segment& segment) {
    if (segment.graph.results().empty()) return;
    verify(segment.graph);
    add(instruction::Run{static_cast<int>(result_.graphs.size()), segment.inputs, segment.outputs});
    result_.sequence.segments.push_back({segment.graph.signature(), segment.weights});
    result_.graphs.push_back(std::move(segment.graph));
  }

  size_t add(Instruction instruction) {
    result_.sequence.instructions.push_back(std::move(instruction));
    return result_.sequence.instructions.size() - 1;
  }

  /// Makes a jump go to the next instruction.
  void land(size_t jump) {
    std::vector<Instruction>& instructions = result_.sequence.instructions;
    std::get<instruction::Jump>(instructions[jump]).target = static_cast<int>(instructions.size());
  }

  void release_from(int first) {
    std::vector<int> slots(result_.sequence.slots - first);
    std::iota(slots.begin(), slots.end(), first);
    add(instruction::Release{std::move(slots)});
  }

  int new_slot() { return result_.sequence.slots++; }
  Size new_name(std::string_view kind, int64_t max) { return Size::symbol(formatted("{}#{}", kind, names_++), 0, max); }

  Segments result_;
  std::set<std::string> known_;
  std::map<std::string, Value> definers_;  ///< Of the named sizes in the results of branches and loops.
  int names_ = 0;
};

}  // namespace

bool has_control(const Graph& graph) { return std::ranges::any_of(graph.nodes(), &Node::is_control); }

Segments cut_into_segments(const Graph& graph) {
  verify(graph);
  return Cutter().cut(graph);
}

}  // namespace tensorweld
