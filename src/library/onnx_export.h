#pragma once

#include <filesystem>

#include "engine/engine_file.h"

namespace tensorweld {

/// Writes the file's graph and weights as an ONNX model, whose inputs and outputs have the source model's axes.
void write_onnx_file(const std::filesystem::path& path, const EngineFile& file);

}  // namespace tensorweld
