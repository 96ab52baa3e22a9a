// The CUDA back end's part of an engine file.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/cuda_device.h"
#include "runtime/plan.h"
#include "runtime/sequence.h"

namespace tensorweld::cuda {

/// All that is compiled of a graph for one GPU.
struct Compiled {
  std::optional<Sequence> sequence;
  std::vector<Program> programs;  ///< One for each of the sequence's segments, or else just one.
};

/// Whether a step serves the typical sizes, and so is one that a report lists.
inline bool is_usual(const Step& step) { return step.grid[1].typical() != 0 && step.grid[2].typical() != 0; }

/// "sm_90"
std::string architecture_name(int capability);

SavedBuild encode(const Compiled& compiled);
/// Throws UserError if another release wrote it in a form that this one cannot read, or if it is malformed.
Compiled decode(const SavedBuild& build, const Signature& signature);
/// Of a sequence whose segments are these executables; nothing unless all are the CUDA back end's.
std::optional<SavedBuild> encode(const Sequence& sequence, std::span<const std::unique_ptr<Executable>> segments);

/// Throws UserError with the cause where it cannot be read, or does not fit the GPU.
std::unique_ptr<Executable> load_saved(const SavedBuild& build, const Signature& signature,
                                       std::span<const WeightData> weights, int device);

}  // namespace tensorweld::cuda
