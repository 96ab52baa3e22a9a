// What is left of a graph with control flow, or with sizes that depend on data, once it is cut into plain graphs: the
// order in which to run them. It is plain data, so a file can hold it beside each segment's compiled form.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "runtime/executable.h"

namespace tensorweld {

/// Instructions work on the call's named sizes, and on slots, each of which holds a tensor. The first slots are the
/// call's inputs, and the next are its outputs.
namespace instruction {

struct Run {
  int segment;
  std::vector<int> inputs, outputs;
};
/// Waits for the int64 values in a slot, and gives them to named sizes. A value outside its range is an error.
struct Read {
  int slot;
  std::vector<Size> names;
  std::vector<std::string> layers;  ///< One for each name.
};
/// Sets named sizes, all at once.
struct Let {
  std::vector<Size> names, values;
};
/// Makes slots hold the tensors of others, all at once and without a copy.
struct Move {
  std::vector<int> to, from;
};
/// Empties slots, so that their memory can be used again.
struct Release {
  std::vector<int> slots;
};
/// Copies the `bytes` of one slot to the `index`th such place of another, which grows.
struct Append {
  int to, from;
  Size bytes, index;
};
/// An error where `holds` is 0.
struct Require {
  Size holds;
  std::string message;
};
/// Goes on at the instruction `target` where `unless` is 0.
struct Jump {
  Size unless;
  int target;
};

}  // namespace instruction

using Instruction = std::variant<instruction::Run, instruction::Read, instruction::Let, instruction::Move,
                                 instruction::Release, instruction::Append, instruction::Require, instruction::Jump>;

struct Sequence {
  struct Segment {
    Signature signature;
    std::vector<int> weights;  ///< Where each of its weights is among those of the whole graph.
  };

  Signature signature;
  std::vector<Segment> segments;
  std::vector<Instruction> instructions;
  int slots = 0;
};

/// Builds or loads the segment of that index, with its own weights.
using SegmentLoader = std::function<std::unique_ptr<Executable>(size_t segment, std::span<const WeightData> weights)>;

/// `gpu` is the device on which the segments run; without one they run in host memory.
std::unique_ptr<Executable> load_sequence(Sequence sequence, std::span<const WeightData> weights,
                                          std::optional<int> gpu, const SegmentLoader& load_segment);

}  // namespace tensorweld
