#include "compiler/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "compiler/backends.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

using Policy = Placement::Policy;

constexpr Device kFirstGpu{Device::Kind::Cuda, 0};

void warn_of_idle_gpu(std::string_view cause) {
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log_warning(
        "running on the CPU although this machine has an NVIDIA GPU (device='cpu' says that this is meant), "
        "because {}",
        cause);
  });
}

Placement checked(Placement placement) {
  if (!placement.device.is_cuda()) return placement;
  const int count = cuda::device_count();
  if (count == 0) {
    throw UserError("cannot use the {} back end ({}): {}", placement.backend, placement.reason,
                    cuda::unavailable_reason());
  }
  if (placement.device.index >= count) {
    throw UserError("expected a device from cuda:0 to cuda:{}, got {}", count - 1, placement.device.to_string());
  }
  return placement;
}

/// Why the back end cannot be used on the device; empty if it can.
std::string problem_of(std::string_view backend, Device device) {
  try {
    open_backend(backend, device);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Device device_for(std::string_view backend, std::optional<Device> home) {
  if (home && suits(backend, *home)) return *home;
  if (!suits(backend, {})) return kFirstGpu;
  return suits(backend, kFirstGpu) && cuda::device_count() > 0 && problem_of(backend, kFirstGpu).empty() ? kFirstGpu
                                                                                                         : Device();
}

Placement named(std::string_view backend, std::optional<Device> device, std::optional<Device> home,
                std::string reason) {
  if (const std::vector<std::string> names = backend_names(); std::ranges::count(names, backend) == 0) {
    throw UserError("expected the back end 'auto', 'fastest', '{}', but {}", fmt::join(names, "', '"), reason);
  }
  if (device && !suits(backend, *device)) {
    throw UserError("the {} back end cannot run on the device {}", backend, device->to_string());
  }
  Placement placement =
      checked({std::string(backend), device ? *device : device_for(backend, home), std::move(reason)});
  // Our own need no library for an engine that brings its kernels.
  const std::string problem = is_own_backend(backend) ? "" : problem_of(backend, placement.device);
  if (!problem.empty()) throw UserError("cannot use the {} back end ({}): {}", backend, placement.reason, problem);
  return placement;
}

Placement automatic(Policy policy, std::optional<Device> device, std::optional<Device> home) {
  const auto on = [&](Device chosen, std::string reason) {
    return checked(
        {chosen.is_cuda() ? "cuda" : "cpu", chosen, std::move(reason), policy, !device && !home && chosen.is_cuda()});
  };
  if (device) return on(*device, formatted("device='{}' was given", device->to_string()));
  if (home) {
    static const bool has_card = has_nvidia_card();
    if (!home->is_cuda() && has_card) warn_of_idle_gpu("the model is on the CPU. Move it, or give device='cuda'");
    return on(*home, formatted("the model is on {}", home->to_string()));
  }
  if (cuda::device_count() > 0) return on(kFirstGpu, "it is the fastest device here");
  if (has_nvidia_card()) warn_of_idle_gpu("there is " + cuda::unavailable_reason());
  return on({}, "there is " + cuda::unavailable_reason());
}

}  // namespace

Placement choose_placement(std::string_view backend, std::optional<Device> device, std::optional<Device> home) {
  std::string wanted(backend);
  std::string reason = formatted("backend='{}' was given", backend);
  if (const auto preferred = environment("TENSORWELD_BACKEND");
      backend == "auto" && preferred && (!device || suits(*preferred, *device))) {
    wanted = *preferred;
    reason = formatted("TENSORWELD_BACKEND is '{}'", wanted);
  }
  if (wanted != "auto" && wanted != "fastest") return named(wanted, device, home, std::move(reason));
  return automatic(wanted == "auto" ? Policy::Auto : Policy::Fastest, device, home);
}

std::optional<std::string> first_backend(const Placement& placement) {
  if (placement.policy == Policy::Named) return placement.backend;
  for (const std::string& backend : backends_for(placement.device, placement.policy == Policy::Fastest)) {
    if (problem_of(backend, placement.device).empty()) return backend;
  }
  return std::nullopt;
}

Placement with_final_device(Placement placement) {
  if (!std::exchange(placement.may_leave_gpu, false) || first_backend(placement)) return placement;
  return leave_gpu(placement, problem_of(placement.backend, placement.device));
}

Placement leave_gpu(const Placement& placement, const std::string& cause) {
  const std::string reason = "no back end can use the GPU: " + cause;
  warn_of_idle_gpu(reason);
  return {"cpu", {}, reason, placement.policy};
}

}  // namespace tensorweld
