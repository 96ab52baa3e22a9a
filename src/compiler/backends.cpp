#include "compiler/backends.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "backend/cuda/nvrtc.h"
#include "backend/onnxruntime/delegate.h"
#include "base/error.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

constexpr std::array<std::string_view, 4> kPreference = {"cuda", "tensorrt", "onnxruntime", "cpu"};

struct Registry {
  Registry() {
#ifdef TW_HAS_ONNXRUNTIME
    delegates["onnxruntime"] = onnxruntime::make_delegate();
#endif
  }

  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Delegate>, std::less<>> delegates;
};

Registry& registry() {
  // Never destroyed, since a delegate may belong to an interpreter that has ended by then.
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void register_delegate(std::shared_ptr<Delegate> delegate) {
  const std::string name = delegate->name();
  if (is_own_backend(name) || name == "auto" || name == "fastest") {
    throw UserError("a delegate cannot have the name '{}', which is taken", name);
  }
  const std::lock_guard lock(registry().mutex);
  registry().delegates[name] = std::move(delegate);
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names(kPreference.begin(), kPreference.end());
  const std::lock_guard lock(registry().mutex);
  for (const auto& [name, delegate] : registry().delegates) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

bool suits(std::string_view backend, Device device) {
  return device.is_cuda() ? backend != "cpu" : backend != "cuda" && backend != "tensorrt";
}

std::vector<std::string> backends_for(Device device, bool all) {
  std::vector<std::string> names = backend_names();
  if (!all) names.resize(kPreference.size());
  std::erase_if(names, [&](const std::string& name) { return !suits(name, device); });
  return names;
}

std::shared_ptr<Delegate> find_delegate(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  if (const auto found = registry().delegates.find(name); found != registry().delegates.end()) return found->second;
  if (name == "tensorrt") {
    throw UserError(
        "the tensorrt back end is in the Python package. Without Python, use the back end onnxruntime, "
        "which has a TensorRT provider");
  }
  throw UserError(
      "this tensorweld was built without ONNX Runtime's header. Build it again with "
      "-DONNXRUNTIME_INCLUDE_DIR=<the folder of onnxruntime_c_api.h>");
}

std::string open_backend(std::string_view name, Device device) {
  if (name == "cpu") return "tensorweld's evaluator";
  if (name == "tensorrt" && device.is_cuda() && cuda::device_count() > 0) {
    constexpr int kOldest = 75;
    // It would import on such a card, and then build nothing.
    if (const int capability = cuda::device_target(device.index).capability; capability < kOldest) {
      throw UserError("TensorRT takes a GPU of capability {} or later, and this one has {}", kOldest, capability);
    }
  }
  if (name != "cuda") return find_delegate(name)->open(device);
  return cuda::Nvrtc(cuda::device_target(device.index).capability, cuda::BinaryFormat::Cubin).description();
}

}  // namespace tensorweld
