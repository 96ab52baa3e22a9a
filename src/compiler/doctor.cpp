#include "compiler/doctor.h"

#include <algorithm>
#include <array>
#include <set>

#include "backend/cuda/nvrtc.h"
#include "base/cache.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/library.h"
#include "base/machine.h"
#include "compiler/backends.h"
#include "compiler/compiler.h"
#include "ops/builder.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

namespace fs = std::filesystem;
using Verdict = Finding::Verdict;

Finding examine_driver() {
  if (cuda::device_count() == 0) {
    if (!has_nvidia_card()) return {Verdict::Absent, "driver", cuda::unavailable_reason()};
    if (const auto visible = environment("CUDA_VISIBLE_DEVICES")) {
      return {Verdict::Fault, "driver",
              formatted("{}. CUDA_VISIBLE_DEVICES is '{}': correct or unset it", cuda::unavailable_reason(), *visible)};
    }
    return {Verdict::Fault, "driver",
            cuda::unavailable_reason() +
                ". This machine has an NVIDIA card: install the driver from "
                "https://www.nvidia.com/drivers, or start the container with `docker run --gpus all`"};
  }
  const int version = cuda::driver_version();
  return {Verdict::Good, "driver", formatted("runs CUDA {}.{}", version / 1000, version % 1000 / 10)};
}

Finding examine_gpu(Device device) {
  const Target target = cuda::device_target(device.index);
  std::string detail = formatted("{}, capability {}.{}, {} multiprocessors", cuda::device_name(device.index),
                                 target.capability / 10, target.capability % 10, target.multiprocessors);
  if (target.capability < cuda::kOldestCapabilityOfVersion13) {
    detail += ". It is too old for CUDA 13 and TensorRT, so it needs `pip install nvidia-cuda-nvrtc-cu12`";
  }
  return {Verdict::Good, device.to_string(), detail};
}

/// Builds and runs a layer whose small whole numbers every back end must get exactly.
void try_layer(const std::string& backend, Device device) {
  using Matrix = std::array<float, 4>;
  alignas(Engine::kAlignment) const Matrix weight{1, -2, 3, -4};
  alignas(Engine::kAlignment) Matrix input{1, 2, -3, 1};
  alignas(Engine::kAlignment) Matrix output{};
  constexpr Matrix kExpected{7, 0, 0, 2};
  constexpr std::array<int64_t, 2> kShape{2, 2};

  Graph graph;
  Builder b(graph);
  Value product = b.matmul(graph.add_input("x", DType::Float32, {2, 2}), graph.add_weight("w", DType::Float32, {2, 2}));
  graph.add_output("y", b.map(Function::Max, {product, b.scalar(0.0, DType::Float32)}));
  Engine engine = compile(std::move(graph), {{{0, 1}}, {{0, 1}}}, std::array{WeightData{weight.data(), false}},
                          {choose_placement(backend, device)});
  engine.run(std::array{TensorView{input.data(), DType::Float32, kShape}},
             std::array{TensorView{output.data(), DType::Float32, kShape}});
  if (output != kExpected) throw InternalError("a small layer gave a wrong result");
}

Finding examine_backend(const std::string& backend, Device device) {
  const std::string subject = formatted("{} on {}", backend, device.to_string());
  std::string found;
  try {
    found = open_backend(backend, device);
    try_layer(backend, device);
    return {Verdict::Good, subject, found + ", which ran a model"};
  } catch (const Error& error) {
    if (!found.empty()) return {Verdict::Fault, subject, formatted("{} cannot run a model: {}", found, error.what())};
    return {is_own_backend(backend) ? Verdict::Fault : Verdict::Absent, subject, error.what()};
  }
}

/// With no GPU it can only be looked for.
Finding examine_tensorrt_without_gpu() {
  try {
    return {Verdict::Absent, "tensorrt", open_backend("tensorrt", Device::parse("cuda")) + " needs a GPU"};
  } catch (const Error& error) {
    return {Verdict::Absent, "tensorrt", error.what()};
  }
}

Finding examine_cache() {
  try {
    const Cache cache;
    if (const std::string problem = cache.problem(); !problem.empty()) return {Verdict::Fault, "cache", problem};
    int64_t bytes = 0;
    for (const Cache::Entry& entry : cache.entries()) bytes += entry.bytes;
    return {Verdict::Good, "cache",
            formatted("{}, with {:.1f} of {} MB in use", to_utf8(cache.folder()), static_cast<double>(bytes) / 1e6,
                      cache.limit_bytes() / 1'000'000)};
  } catch (const Error& error) {
    return {Verdict::Fault, "cache", error.what()};
  }
}

std::set<std::string, std::less<>> installed_packages() {
  std::set<std::string, std::less<>> names;
  for (const fs::path& root : library_roots()) {
    std::error_code error;
    for (fs::directory_iterator entry(root, error), end; !error && entry != end; entry.increment(error)) {
      if (entry->path().extension() != ".dist-info") continue;
      std::string name = to_utf8(entry->path().filename());
      name.resize(std::min(name.size(), name.find('-')));
      std::ranges::replace(name, '_', '-');
      names.insert(name);
    }
  }
  return names;
}

/// Two packages that own one import name overwrite each other's files, and removing either breaks the other.
void examine_packages(std::vector<Finding>& findings) {
  struct Clash {
    std::string_view kept, removed, module;
  };
  constexpr std::array kClashes = {Clash{"tensorweld-dropin", "pywebnn", "webnn"},
                                   Clash{"tensorweld-dropin", "torch-tensorrt", "torch_tensorrt"},
                                   Clash{"tensorweld-dropin", "torch-tensorrt-rtx", "torch_tensorrt"},
                                   Clash{"onnxruntime-gpu", "onnxruntime", "onnxruntime"}};
  const auto installed = installed_packages();
  for (const auto& [kept, removed, module] : kClashes) {
    if (!installed.contains(kept) || !installed.contains(removed)) continue;
    findings.push_back({Verdict::Fault, "packages",
                        formatted("{0} and {1} both provide `import {2}`. Run `pip uninstall {0} {1}`, then install "
                                  "the one that you want",
                                  kept, removed, module)});
  }
}

}  // namespace

std::vector<Finding> examine_machine() {
  std::vector<Finding> findings{examine_driver()};
  std::vector<Device> devices;
  for (int index = 0; index < cuda::device_count(); ++index) {
    findings.push_back(examine_gpu(devices.emplace_back(Device{Device::Kind::Cuda, index})));
  }
  if (devices.empty()) findings.push_back(examine_tensorrt_without_gpu());
  devices.emplace_back();
  for (const Device device : devices) {
    for (const std::string& backend : backends_for(device, /*all=*/true))
      findings.push_back(examine_backend(backend, device));
  }
  findings.push_back(examine_cache());
  examine_packages(findings);
  return findings;
}

}  // namespace tensorweld
