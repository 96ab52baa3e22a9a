#include "engine/loading.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "runtime/saved_build.h"

namespace tensorweld {

Placement in_context(Placement placement, const LoadOptions& options) {
  if (options.context == nullptr) return placement;
  if (placement.backend != "cuda") throw UserError("a CUDA context takes the cuda back end, not {}", placement.backend);
  placement.device.index = cuda::device_in_context(placement.device.index, options.context);
  placement.policy = Placement::Policy::Named;
  return placement;
}

std::optional<Engine> load_kernels(const EngineFile& file, const Placement& placement, std::string& why_not) {
  const auto start = std::chrono::steady_clock::now();
  const int device = placement.device.index;
  const std::string wanted = cuda::architecture_name(cuda::device_target(device).capability);
  std::vector<SavedBuild> builds = file.builds;
  std::erase_if(builds, [](const SavedBuild& build) { return build.backend != "cuda"; });
  std::ranges::stable_partition(builds, [&](const SavedBuild& build) { return build.target == wanted; });

  std::vector<std::string> problems;
  for (const SavedBuild& build : builds) {
    try {
      Engine::Parts parts{Interface(file.signature, file.boundary), placement,
                          cuda::load_saved(build, file.signature, file.weight_data(), device)};
      parts.placement.reason += formatted("; the kernels are the file's, for {}", build.target);
      parts.build_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      return Engine(std::move(parts));
    } catch (const UserError& error) {
      problems.push_back(formatted("its kernels for {} cannot be used: {}", build.target, error.what()));
    }
  }
  why_not = formatted("this GPU, {}, is {}, and {}", cuda::device_name(device), wanted,
                      builds.empty() ? "the file has no kernels" : formatted("{}", fmt::join(problems, "; ")));
  return std::nullopt;
}

Engine with_source(Engine engine, EngineSource source) {
  Engine::Parts& parts = engine.parts();
  parts.ports = source.file.caller_ports();
  parts.state = State(parts.memory, source.file.state);
  parts.precision = source.file.precision;
  parts.precision_error = source.file.precision_error;
  parts.source = std::make_shared<const EngineSource>(std::move(source));
  return engine;
}

bool Engine::Parts::refit(std::span<const WeightData> weights) {
  if (!executable->refit(weights)) return false;
  if (!source) return true;
  EngineSource renewed = *std::exchange(source, nullptr);
  renewed.file.copy_weights(weights, memory.index);
  // A delegate's build has the weights in it.
  std::erase_if(renewed.file.builds, [](const SavedBuild& build) { return build.backend != "cuda"; });
  source = std::make_shared<const EngineSource>(std::move(renewed));
  return true;
}

EngineFile Engine::Parts::to_file() const {
  if (!source)
    throw UserError("this engine cannot be saved or verified: it was compiled without keeping its graph and weights");
  EngineFile file = source->checked();
  if (auto build = executable->save()) file.add(*std::move(build));
  executable->synchronize();
  file.precision = precision;
  file.precision_error = precision_error;
  file.state = state.read();
  return file;
}

void Engine::save(const std::filesystem::path& path) const { write_engine_file(path, parts().to_file()); }

void Engine::reset_state() {
  if (parts().state.addresses().empty()) return;
  synchronize();
  parts().state.write(parts().source->checked().state);
}

void Engine::warm_up(std::span<const std::vector<int64_t>> shapes, void* stream) {
  if (shapes.size() != inputs().size()) throw UserError("expected {} shapes, got {}", inputs().size(), shapes.size());
  std::vector<HostMemory> memory;
  const auto zeros = [&](const TensorInfo& info, std::span<const int64_t> shape) {
    const size_t bytes = byte_count(info.dtype, shape);
    std::fill_n(memory.emplace_back(allocate_host_memory(bytes)).get(), bytes, std::byte{});
    return TensorView{memory.back().get(), info.dtype, shape, {}};
  };
  std::vector<TensorView> views;
  for (const std::vector<int64_t>& shape : shapes) views.push_back({nullptr, inputs()[views.size()].dtype, shape, {}});
  output_shapes(views);
  for (size_t i = 0; i < views.size(); ++i) views[i] = zeros(inputs()[i], shapes[i]);

  synchronize();
  const std::vector<SharedBytes> state = parts().state.read();
  try {
    run(
        views, [&](size_t index, std::span<const int64_t> shape) { return zeros(outputs()[index], shape); }, stream);
    synchronize();
  } catch (const Error&) {
    parts().state.write(state);
    throw;
  }
  parts().state.write(state);
}

}  // namespace tensorweld
