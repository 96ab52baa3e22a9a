#include "compiler/onnx_model.h"

#include "compiler/opaque_model.h"

namespace tensorweld {

OnnxModel::OnnxModel(const std::filesystem::path& path)
    : bytes(map_file(path)), path(path), model(onnx::read_model(bytes, path)) {}

OnnxModel::OnnxModel(SharedBytes bytes) : bytes(std::move(bytes)), model(onnx::read_model(this->bytes)) {}

ImportedModel import_model(const OnnxModel& source, const from_onnx::Options& shapes) {
  from_onnx::Translation translation = from_onnx::translate(source.model, shapes);
  ImportedModel imported{.graph = std::move(translation.graph), .storage = std::move(translation.weights)};
  for (auto& [holds, text] : translation.requirements) imported.boundary.conditions.push_back({holds, std::move(text)});
  for (SharedBytes& weight : imported.storage) {
    // Protocol Buffers put a tensor at any offset.
    if (reinterpret_cast<uintptr_t>(weight.data()) % kTensorAlignment != 0) {
      weight = SharedBytes(std::vector(weight.view().begin(), weight.view().end()));
    }
    imported.weights.push_back({weight.data(), /*on_gpu=*/false});
  }
  return imported;
}

Engine compile(const OnnxModel& source, const from_onnx::Options& shapes, const BuildOptions& options) {
  try {
    from_onnx::check_support(source.model);
  } catch (const UserError& error) {
    if (std::optional<Engine> engine = compile_opaque(source, shapes, options, error.what())) return *std::move(engine);
    throw;
  }
  ImportedModel imported = import_model(source, shapes);
  BuildOptions with_source = options;
  with_source.onnx = {source.bytes, source.path};
  return compile(std::move(imported.graph), imported.boundary, imported.weights, with_source);
}

}  // namespace tensorweld
