#include "library/onnx_export.h"

#include "compiler/recipe.h"
#include "export/export.h"

namespace tensorweld {

void write_onnx_file(const std::filesystem::path& path, const EngineFile& file) {
  const ExportOptions options{file.boundary.input_orders, file.boundary.output_orders};
  onnx::save_model(export_onnx(read_recipe(file).graph, file.weights, options), path);
}

}  // namespace tensorweld
