#include "backend/onnxruntime/library.h"

#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/library.h"
#include "base/log.h"

namespace tensorweld::onnxruntime {
namespace {

namespace fs = std::filesystem;

/// 1.20 is the first whose Min and Max propagate NaN. A library serves every version up to its own.
constexpr uint32_t kApiVersion = 20;

/// Best first. A bare name asks the system.
std::vector<fs::path> candidates() {
  const std::string name = kIsWindows ? "onnxruntime.dll" : "libonnxruntime.so";
  std::vector<fs::path> paths;
  // pip's file ends in its version.
  const auto add_from = [&](const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (to_utf8(entry->path().filename()).starts_with(name)) paths.push_back(entry->path());
    }
  };
  if (const auto chosen = environment_path("ORT_DYLIB_PATH")) {
    add_from(*chosen);
    return paths.empty() ? std::vector<fs::path>{*chosen} : paths;
  }
  for (const fs::path& root : library_roots()) add_from(root / "onnxruntime" / "capi");
  if (!kIsWindows) paths.emplace_back(name + ".1");
  paths.emplace_back(name);
  return paths;
}

}  // namespace

const Runtime& Runtime::find() {
  struct Opened {
    std::mutex mutex;
    std::map<fs::path, Runtime> by_path;
  };
  // Never destroyed, since engines in static variables use it until the very end.
  static auto* const opened = new Opened;
  const std::lock_guard lock(opened->mutex);
  std::vector<std::string> problems;
  for (const fs::path& path : candidates()) {
    try {
      return opened->by_path.try_emplace(path, path).first->second;
    } catch (const UserError& error) {
      problems.emplace_back(error.what());
    }
  }
  const bool is_chosen = tensorweld::environment("ORT_DYLIB_PATH").has_value();
  if (!is_chosen) {
    for (const fs::path& root : library_roots()) problems.push_back(to_utf8(root / "onnxruntime" / "capi"));
  }
  throw UserError("cannot find ONNX Runtime 1.{} or later. {}. Tried:\n  {}", kApiVersion,
                  is_chosen ? "Correct ORT_DYLIB_PATH, or unset it"
                            : "Run `pip install -U onnxruntime`, or set ORT_DYLIB_PATH to its library",
                  fmt::join(problems, "\n  "));
}

Runtime::Runtime(const fs::path& path) {
  // Its official builds otherwise report to Microsoft, which nobody who uses tensorweld has agreed to.
  set_environment_default("ORT_DISABLE_TELEMETRY", "1");
  const Library library(path);
  const OrtApiBase*(ORT_API_CALL * get_base)() = nullptr;
  library.bind(get_base, "OrtGetApiBase");
  file = library.file_of("OrtGetApiBase");
  version = get_base()->GetVersionString();
  api = get_base()->GetApi(kApiVersion);
  if (api == nullptr) throw UserError("{} is version {}", to_utf8(file), version);

  // Its errors reach the caller as exceptions.
  const OrtLoggingLevel level = log_enabled(Level::Debug) ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_FATAL;
  check(api->CreateEnv(level, "tensorweld", &environment));
  if (tensorweld::environment("ORT_DISABLE_TELEMETRY") != "0") check(api->DisableTelemetryEvents(environment));
  char** names = nullptr;
  int count = 0;
  check(api->GetAvailableProviders(&names, &count));
  providers.assign(names, names + count);
  check(api->ReleaseAvailableProviders(names, count));
}

void Runtime::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api->ReleaseStatus);
  throw UserError("ONNX Runtime says: {}", api->GetErrorMessage(status));
}

}  // namespace tensorweld::onnxruntime
