// Shares out the plain nodes of one graph, or subgraph, among the segments of its rounds.
#pragma once

#include <deque>
#include <unordered_map>

#include "ops/builder.h"
#include "runtime/sequence.h"

namespace tensorweld {

/// A node goes into the first segment that needs it, and reaches later ones through a slot. Views, and all that follows
/// from weights and sizes alone, are repeated instead: so weights are still prepared at load, and views still fuse.
class SegmentWriter {
 public:
  struct Segment {
    Graph graph;
    std::vector<int> inputs, outputs;  ///< Slots.
    std::vector<int> weights;
    std::unordered_map<Value, Value> copies;
  };

  /// What an input of the graph is: a slot, or else a value of the graph around it that `is_repeated`.
  struct Source {
    int slot = -1;
    Value outer = nullptr;
  };

  /// `slots` counts the slots of the whole sequence.
  SegmentWriter(const Graph& graph, std::vector<Source> sources, const SegmentWriter* outer, int& slots);

  /// Begins the next round's segment.
  Segment& begin_segment() { return segments_.emplace_back(); }
  std::deque<Segment>& segments() { return segments_; }

  bool is_repeated(Value value) const { return is_repeated_[value->id]; }
  /// The values as nodes of the current segment.
  std::vector<Value> compute(const std::vector<Value>& values);
  /// Slots that hold the values once the current segment has run.
  std::vector<int> slots_of(const std::vector<Value>& values);
  /// Makes a node of the current segment one of its outputs, and gives its slot.
  int store(Value node) { return store(segments_.back(), node); }
  /// Gives a result of an If or While its slot.
  void assign(Value result, int slot) { slots_[result->id] = slot; }
  /// Notes that the current round uses a slot.
  int use(int slot);
  /// By slot, the last round that uses it.
  const std::map<int, size_t>& last_uses() const { return last_uses_; }

 private:
  bool comes_by_slot(Value value) const;
  int slot_of(Value value);
  int store(Segment& segment, Value node);
  Value repeat(Value value, Segment& segment) const;

  const Graph* graph_;
  Uses uses_;
  std::vector<Source> sources_;
  const SegmentWriter* outer_;
  int* slot_count_;
  std::deque<Segment> segments_;
  std::map<int, size_t> last_uses_;
  // By node.
  std::vector<bool> is_repeated_;
  std::vector<int> slots_;
  std::vector<Segment*> homes_;
};

}  // namespace tensorweld
