#include "compiler/recipe.h"

#include "engine/parts.h"
#include "weld/graph.h"

namespace tensorweld {
namespace weld {

/// One `archive.field` line for each option that a rebuild on another machine should have too.
void describe(Archive& archive, BuildOptions& options) {
  archive.begin_object();
  archive.field("tune", options.tune);
  archive.end_object();
}

}  // namespace weld

namespace {

void describe_recipe(weld::Archive& archive, Graph& graph, BuildOptions& options) {
  archive.begin_object();
  archive.field("graph", graph);
  archive.field("options", options);
  archive.end_object();
}

SharedBytes pack(const Graph& graph, BuildOptions options) {
  return weld::pack(weld::Archive::write(
      [&](weld::Archive& archive) { describe_recipe(archive, const_cast<Graph&>(graph), options); }));
}

}  // namespace

EngineFile describe_model(const Graph& graph, const Boundary& boundary, const BuildOptions& options) {
  return {.signature = graph.signature(), .boundary = boundary, .recipe = pack(graph, options)};
}

SourceKeeper::SourceKeeper(const Graph& graph, const Boundary& boundary, std::span<const WeightData> weights,
                           const BuildOptions& options) {
  if (!options.saveable) return;
  source_ = std::async(std::launch::async, [file = describe_model(graph, boundary, options), weights,
                                            device = options.placement.device.index]() mutable {
    file.copy_weights(weights, device);
    return std::make_shared<const EngineSource>(EngineSource{std::move(file)});
  });
}

Engine SourceKeeper::attach_to(Engine engine) {
  if (source_.valid()) engine.parts().source = source_.get();
  return engine;
}

Recipe read_recipe(const EngineFile& file) {
  try {
    Recipe recipe;
    weld::Archive::read(weld::unpack(file.recipe), weld::Missing::KeepsDefault,
                        [&](weld::Archive& archive) { describe_recipe(archive, recipe.graph, recipe.options); });
    weld::check_graph(recipe.graph);
    if (!weld::is_same(recipe.graph.signature(), file.signature))
      throw UserError("it has other inputs, weights or outputs");
    return recipe;
  } catch (const UserError& error) {
    throw UserError("the file's graph is malformed, or from a later release: {}", error.what());
  }
}

void replace_recipe(EngineFile& file, const Recipe& recipe) {
  file.recipe = pack(recipe.graph, recipe.options);
  file.builds.clear();
}

}  // namespace tensorweld
