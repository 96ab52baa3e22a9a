#pragma once

#include <memory>
#include <optional>
#include <span>

#include "backend/cuda/nvrtc.h"
#include "ir/graph.h"
#include "runtime/cuda_executable.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// A typical GPU of each capability, for building without one.
std::span<const Target> known_targets();
/// Throws UserError unless `known_targets` has it.
const Target& known_target(int capability);

/// Gives each kernel its binary, from the user's cache or else from NVRTC.
void compile_kernels(Program& program, BinaryFormat format);

/// Lowers a graph that `optimize` has been through, and compiles its kernels to cubins. It needs no GPU.
Program compile_program(Graph graph, const Target& target);

struct Tailoring {
  /// If older than the GPU's, the kernels are those of that known target, which the driver compiles from PTX: so one
  /// GPU can check the code that others get.
  std::optional<int> capability;
  /// Whether tilings are measured on the GPU.
  bool tune = false;
  /// See Choices::wanted.
  std::string tiling;
};

/// Compiles for a GPU and loads onto it.
std::unique_ptr<Executable> build(Graph graph, std::span<const WeightData> weights, int device,
                                  const Tailoring& tailoring = {},
                                  RuntimeOptions options = RuntimeOptions::from_environment());

}  // namespace tensorweld::cuda
