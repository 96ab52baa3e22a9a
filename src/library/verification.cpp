#include "library/verification.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "compiler/recipe.h"
#include "engine/parts.h"
#include "library/building.h"
#include "library/kernel_check.h"

namespace tensorweld {

std::vector<HostTensor> run_on_host(Engine& engine, const std::vector<HostTensor>& inputs) {
  std::vector<std::vector<std::byte>> copies;
  std::vector<TensorView> views;
  for (const auto& [name, dtype, shape, bytes] : inputs) {
    views.push_back({copies.emplace_back(bytes.view().begin(), bytes.view().end()).data(), dtype, shape, {}});
  }
  std::vector<HostTensor> outputs(engine.outputs().size());
  engine.run(views, [&](size_t index, std::span<const int64_t> shape) {
    const TensorInfo& info = engine.outputs()[index];
    const size_t bytes = byte_count(info.dtype, shape);
    const std::shared_ptr<std::byte> memory = allocate_host_memory(bytes);
    outputs[index] = {info.name, info.dtype, {shape.begin(), shape.end()}, {{memory.get(), bytes}, memory}};
    return TensorView{memory.get(), info.dtype, shape, {}};
  });
  engine.synchronize();
  return outputs;
}

Verification verify_engine(const EngineSource& source, const std::vector<HostTensor>& inputs,
                           const VerifyOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0)) {
    throw UserError("expected rtol to be 0 or more, got {}", *options.tolerance);
  }
  for (const char* extension : {".weld", ".safetensors"}) {
    // These are also the extensions of the user's model.
    const std::filesystem::path path = options.reproducer.value_or("") += extension;
    if (std::error_code ignored; options.reproducer && std::filesystem::exists(path, ignored)) {
      throw UserError("{} exists; remove it, or give the reproducer another name", to_utf8(path));
    }
  }
  Verification verification;
  std::vector<HostTensor> actual;
  std::optional<SavedBuild> build;
  Device device;
  {
    Engine engine = open_engine(source, options.placement);
    actual = run_on_host(engine, inputs);
    build = engine.parts().executable->save();
    device = engine.parts().memory;
  }
  Engine reference = open_engine(source, {.backend = "cpu"});
  const std::vector<HostTensor> expected = run_on_host(reference, inputs);
  const Tolerance tolerance{options.tolerance.value_or(usual_tolerance(read_recipe(source.file).graph))};
  for (size_t i = 0; i < actual.size(); ++i) {
    verification.outputs.push_back(compare(actual[i], expected[i], tolerance));
    verification.not_finite += count_overflows(actual[i]);
  }
  if (build && build->backend == "cuda") {
    check_kernels(source.file, cuda::decode(*build, source.file.signature), device.index, inputs, options,
                  verification);
  }
  verification.passed = !verification.culprit && verification.not_finite == 0 &&
                        std::ranges::all_of(verification.outputs, &Difference::passes);
  return verification;
}

std::string Verification::to_string() const {
  std::string text = passed ? "Passed" : "Failed";
  for (const Difference& difference : outputs) text += "\nOutput " + difference.to_string();
  if (not_finite > 0) text += formatted("\n{} values of the outputs are NaN or positive infinity", not_finite);
  if (!culprit) {
    return text + (kernels_checked == 0
                       ? "\nNo single kernel was checked: that takes the cuda back end, no control flow, and this "
                         "release's untuned kernels"
                       : formatted("\nEach of {} kernels agrees with the CPU on its own operands", kernels_checked));
  }
  text += formatted("\nStep {}, {} ({}), for {}: {}", culprit->step, culprit->kernel, culprit->detail,
                    fmt::join(culprit->layers, ", "), culprit->problem);
  if (culprit->reproducer)
    text += formatted("\nThat step alone is in {}, and its operands are beside it", *culprit->reproducer);
  return text;
}

}  // namespace tensorweld
