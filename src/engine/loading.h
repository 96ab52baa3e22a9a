// What loading is in both libraries: the slim one stops where the full one builds from the graph.
#pragma once

#include <optional>
#include <string>

#include "engine/parts.h"
#include "tensorweld/load.h"

namespace tensorweld {

/// `placement`, in the caller's CUDA context if the options name one.
Placement in_context(Placement placement, const LoadOptions& options);

/// An engine of the file's own CUDA kernels; or nothing, with the cause in `why_not`, if none of them fit the GPU.
std::optional<Engine> load_kernels(const EngineFile& file, const Placement& placement, std::string& why_not);

/// Gives a new engine the state that its file has, and makes it saveable.
Engine with_source(Engine engine, EngineSource source);

}  // namespace tensorweld
