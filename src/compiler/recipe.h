// The part of an engine file from which any later release can build the engine again.
#pragma once

#include <future>

#include "compiler/options.h"
#include "engine/engine_file.h"
#include "ir/graph.h"

namespace tensorweld {

struct Recipe {
  Graph graph;           ///< Before any pass but those of `precision`.
  BuildOptions options;  ///< Only those that do not depend on the machine are kept.
};

/// A file that has no weights yet.
EngineFile describe_model(const Graph& graph, const Boundary& boundary, const BuildOptions& options);
/// Checks the graph, and that it is the one that the rest of the file describes.
Recipe read_recipe(const EngineFile& file);
/// Drops the file's builds, which were made of the old one.
void replace_recipe(EngineFile& file, const Recipe& recipe);

/// Where the options ask for it, keeps what an engine needs to be saved. It copies the weights to host memory while the
/// engine is built: the model may change its own later, and the GPU has them only as the kernels want them.
class SourceKeeper {
 public:
  SourceKeeper(const Graph& graph, const Boundary& boundary, std::span<const WeightData> weights,
               const BuildOptions& options);

  Engine attach_to(Engine engine);

 private:
  std::future<std::shared_ptr<const EngineSource>> source_;
};

}  // namespace tensorweld
