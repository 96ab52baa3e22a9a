#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/cuda_device.h"
#include "runtime/cuda_executable.h"
#include "runtime/launch.h"
#include "runtime/memory_layout.h"

namespace tensorweld::cuda {

/// What all calls of a program share: its kernels and prepared weights on a GPU. Its context must be current.
class LoadedProgram {
 public:
  LoadedProgram(Program program, std::span<const WeightData> weights, int device, const RuntimeOptions& options);

  int device() const { return device_; }
  const RuntimeOptions& options() const { return options_; }
  const Signature& signature() const { return program_.signature; }
  const Plan& plan() const { return program_.call; }
  /// The named sizes that the call plan depends on.
  const std::vector<Size>& symbols() const { return symbols_; }
  size_t resident_bytes() const { return resident_.size(); }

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
  void prepare(std::span<const WeightData> weights);
  int64_t bytes_of(Buffer buffer) const;

  Program program_;
  int device_;
  RuntimeOptions options_;
  bool dependent_launch_;
  std::vector<Size> symbols_;
  std::vector<LoadedKernel> kernels_;
  Owned<uint32_t*> fault_;
  DeviceMemory resident_;
  std::map<Buffer, Address> addresses_;  ///< Of the buffers that are the same for every call.
};

/// Of a dense tensor.
int64_t byte_count(const Port& port, const Bindings& sizes);

}  // namespace tensorweld::cuda
