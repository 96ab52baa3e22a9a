// Finds the kernel at which an engine's results go wrong.
#pragma once

#include <filesystem>
#include <optional>

#include "engine/engine_file.h"
#include "library/comparison.h"
#include "tensorweld/load.h"

namespace tensorweld {

/// The first kernel whose result is not what the CPU makes of the same operands, or is the first not to be finite.
struct Culprit {
  int64_t step;  ///< Its number among the kernels of the call.
  std::string kernel, detail;
  std::vector<std::string> layers;
  std::string problem;
  std::optional<std::string> reproducer;  ///< The path of its engine file, beside which are its inputs.
};

struct Verification {
  bool passed = true;
  std::vector<Difference> outputs;  ///< From those of the CPU.
  int64_t not_finite = 0;           ///< Among the outputs' values.
  int64_t kernels_checked = 0;
  std::optional<Culprit> culprit;

  std::string to_string() const;
};

struct VerifyOptions {
  LoadOptions placement;
  std::optional<double> tolerance;  ///< As a share of a tensor's largest value. By default it follows the dtypes.
  /// Where to save the culprit as a model of its own, with the extensions .weld and .safetensors.
  std::optional<std::filesystem::path> reproducer;
};

/// Runs copies of the engine, so the state in `source` is what every one starts from.
Verification verify_engine(const EngineSource& source, const std::vector<HostTensor>& inputs,
                           const VerifyOptions& options);

/// Calls an engine with tensors in host memory, and waits. It leaves `inputs` as they are.
std::vector<HostTensor> run_on_host(Engine& engine, const std::vector<HostTensor>& inputs);

}  // namespace tensorweld
