#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/cuda_device.h"
#include "runtime/cuda_executable.h"
#include "runtime/launch.h"
#include "runtime/memory_layout.h"
#include "runtime/shared_weights.h"

namespace tensorweld::cuda {

/// What all calls of a program share: its kernels and prepared weights on a GPU. Its context must be current.
class LoadedProgram {
 public:
  LoadedProgram(Program program, std::span<const WeightData> weights, int device, const RuntimeOptions& options);

  int device() const { return device_; }
  const RuntimeOptions& options() const { return options_; }
  const Signature& signature() const { return program_.signature; }
  const Program& program() const { return program_; }
  const Plan& plan() const { return program_.call; }
  /// The named sizes that the call plan depends on.
  const std::vector<Size>& symbols() const { return symbols_; }
  /// Without what it reads in the caller's memory or in another program's.
  size_t resident_bytes() const { return resident_ ? resident_->size() : 0; }

  bool has_weights() const { return resident_ != nullptr; }
  /// Whether `prepare` would keep every address, so that the graphs of calls stay right.
  bool can_overwrite_with(std::span<const WeightData> weights) const;
  /// Runs the preparation plan and waits. No call may be queued or running.
  void prepare(std::span<const WeightData> weights);
  void release_weights();

  MemoryLayout arena_layout(const Bindings& sizes) const;
  /// The steps of a call that are not skipped.
  std::vector<Launch> launches(const Call& call, const MemoryLayout& layout, const DeviceMemory& arena) const;
  /// Whether a call's launch of that number is a dependent one. The first is not: what came before may be a kernel
  /// that lets dependents start early, such as the last of another call that still uses the arena.
  bool is_dependent(size_t launch) const { return launch > 0 && dependent_launch_; }

  /// Clears the fault that a kernel has raised, and gives its message; null if there is none.
  const std::string* take_fault() const;
  void throw_if_faulted() const;

 private:
  void load_kernels();
  void map_fault_flag();
  std::vector<Allocation> resident_buffers() const;
  /// Gives each resident buffer an address, and returns those whose memory is new.
  std::vector<Allocation> place_resident_buffers(std::span<const WeightData> weights,
                                                 const std::map<Buffer, Recipe>& recipes);
  void run_preparation(std::span<const WeightData> weights, const std::vector<Allocation>& kept);
  int64_t bytes_of(Buffer buffer) const;

  Program program_;
  int device_;
  RuntimeOptions options_;
  bool dependent_launch_;
  std::vector<Size> symbols_;
  std::vector<LoadedKernel> kernels_;
  Owned<uint32_t*> fault_;
  std::shared_ptr<const DeviceMemory> resident_;
  std::vector<std::shared_ptr<const DeviceMemory>> borrowed_;  ///< Of other programs.
  bool is_shared_ = false;                                     ///< Whether the weights came with stamps.
  std::map<Buffer, Address> addresses_;                        ///< Of the buffers that are the same for every call.
};

/// Of a dense tensor.
int64_t byte_count(const Port& port, const Bindings& sizes);

}  // namespace tensorweld::cuda
