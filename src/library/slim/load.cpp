// The slim runtime's `load`, which has no compiler to fall back on.
#include "tensorweld/load.h"

#include "base/error.h"
#include "base/files.h"
#include "c_api/handle.h"
#include "engine/loading.h"
#include "runtime/saved_build.h"

namespace tensorweld {

Engine load(const std::filesystem::path& path, const LoadOptions& options) {
  EngineSource source = read_engine_file(path);
  const auto refusal = [&](std::string_view cause, std::string_view cure = {}) {
    return UserError(
        "cannot load {}: {}. {}Link libtensorweld, which builds from the file's graph, in place of "
        "libtensorweld_runtime",
        to_utf8(path), cause, cure);
  };
  const Device device = options.device.value_or(Device{Device::Kind::Cuda, 0});
  if (options.rebuild || !device.is_cuda() || (options.backend != "auto" && options.backend != "cuda")) {
    throw refusal("the slim runtime runs only a file's own kernels, on a GPU");
  }
  if (cuda::device_count() == 0) throw refusal(cuda::unavailable_reason());
  if (device.index < 0 || device.index >= cuda::device_count()) {
    throw UserError("expected a device from cuda:0 to cuda:{}, got {}", cuda::device_count() - 1, device.to_string());
  }

  std::string why_not;
  const Placement placement = in_context({"cuda", device, "this is the slim runtime"}, options);
  if (auto engine = load_kernels(source.file, placement, why_not))
    return with_source(*std::move(engine), std::move(source));
  throw refusal(why_not,
                formatted("Add kernels with `tensorweld build FILE --arch {}`, of version {}. Or: ",
                          cuda::architecture_name(cuda::device_target(device.index).capability), library_version()));
}

}  // namespace tensorweld

tensorweld_status tensorweld_load(const char* path, const tensorweld_options* options, tensorweld_engine** engine) {
  return tensorweld::open_for_c(path, options, engine, tensorweld::load);
}
