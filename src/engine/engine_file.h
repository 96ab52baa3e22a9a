// What an engine is made from, in memory and in a .weld file.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "engine/interface.h"
#include "runtime/executable.h"

namespace tensorweld {

/// "0.1.0"
const char* library_version();

struct EngineFile {
  std::string writer;  ///< The version of tensorweld.
  Signature signature;
  Boundary boundary;
  std::string convention;  ///< How Python nests the inputs and outputs. Empty for flat ones.
  std::string precision;   ///< That of the graph, if it has been lowered. See Report for these two.
  std::optional<double> precision_error;
  SharedBytes recipe;  ///< The graph and the options: see compiler/recipe.h.
  std::vector<SharedBytes> weights;
  std::vector<SharedBytes> state;  ///< The values of the last inputs, which the engine keeps from call to call.
  std::vector<SavedBuild> builds;

  /// Replaces any build for the same back end and target.
  void add(SavedBuild build);
  /// The inputs and outputs without the state.
  Interface caller_ports() const;
  std::vector<WeightData> weight_data() const;
  /// Takes a copy of the values, which are on the host or on the GPU `device`.
  void copy_weights(std::span<const WeightData> values, int device);
};

struct EngineSource {
  EngineFile file;
  /// Set where the bytes are mapped from a file. Throws UserError if someone has since written into that file.
  std::function<void()> check_mapping;

  /// `file`, for use after some time.
  const EngineFile& checked() const;
};

/// Maps a file, and checks its checksums and that its parts fit each other. Throws UserError with the cause.
EngineSource read_engine_file(const std::filesystem::path& path);
void write_engine_file(const std::filesystem::path& path, EngineFile file);

/// A copy in host memory of bytes that are there, or on the GPU `device`.
SharedBytes copy_to_host(const WeightData& data, size_t bytes, int device);
/// Of a port whose shape is fixed.
size_t byte_count(const Port& port);

}  // namespace tensorweld
