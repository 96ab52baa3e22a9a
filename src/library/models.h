// From a model's file, of any kind, to what an engine is made from.
#pragma once

#include "engine/engine_file.h"
#include "tensorweld/compile.h"

namespace tensorweld {

/// Tells the kind from the extension, and an engine file from its contents. The weights may be mapped from files.
/// Of the options, it takes the sizes.
EngineSource read_model(const std::filesystem::path& path, const CompileOptions& options);

/// Whether the file is of the one kind whose sizes are settled when it is read: ONNX.
bool has_open_sizes(const std::filesystem::path& path);
/// For a file of any other kind.
void require_no_ranges(const std::filesystem::path& path, const CompileOptions& options);

}  // namespace tensorweld
