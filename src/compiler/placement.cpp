#include "compiler/placement.h"

#include "base/environment.h"
#include "base/error.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

Placement on(Device device, std::string reason) {
  if (!device.is_cuda()) return {"cpu", device, std::move(reason)};
  const int count = cuda::device_count();
  if (count == 0) throw UserError("cannot use the cuda back end ({}): {}", reason, cuda::unavailable_reason());
  if (device.index >= count) {
    throw UserError("expected a device from cuda:0 to cuda:{}, got {}", count - 1, device.to_string());
  }
  return {"cuda", device, std::move(reason)};
}

Placement on_backend(std::string_view backend, std::optional<Device> device, std::optional<Device> home,
                     std::string reason) {
  if (backend != "cpu" && backend != "cuda") {
    throw UserError("expected the back end 'auto', 'cuda' or 'cpu', but {}", reason);
  }
  const Device first = Device::parse(backend);
  if (device && device->kind != first.kind) {
    throw UserError("the {} back end cannot run on the device {}", backend, device->to_string());
  }
  return on(device.value_or(home && home->kind == first.kind ? *home : first), std::move(reason));
}

}  // namespace

Placement choose_placement(std::string_view backend, std::optional<Device> device, std::optional<Device> home) {
  if (backend != "auto") return on_backend(backend, device, home, formatted("backend='{}' was given", backend));
  if (device) return on(*device, formatted("device='{}' was given", device->to_string()));
  if (const std::string preferred = environment("TENSORWELD_BACKEND").value_or("auto"); preferred != "auto") {
    return on_backend(preferred, device, home, formatted("TENSORWELD_BACKEND is '{}'", preferred));
  }
  if (home) return on(*home, formatted("the model is on {}", home->to_string()));
  if (cuda::device_count() == 0) return on({}, cuda::unavailable_reason());
  return on(Device::parse("cuda"), "it is the fastest device here");
}

}  // namespace tensorweld
