#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/parts.h"

namespace tensorweld {

/// `backend` is a back end's name, "fastest" or "auto". TENSORWELD_BACKEND overrides "auto" where it suits `device`.
/// `home` is where the model's tensors are, if it has any. Throws UserError if what was asked for cannot be had.
Placement choose_placement(std::string_view backend, std::optional<Device> device, std::optional<Device> home = {});

/// The first back end that the placement allows and the machine has.
std::optional<std::string> first_backend(const Placement& placement);

/// For a caller that must know the device before it has a graph: it leaves the GPU now or never.
Placement with_final_device(Placement placement);

/// The placement of a model that no back end could take on the GPU. It warns, once in a process.
Placement leave_gpu(const Placement& placement, const std::string& cause);

}  // namespace tensorweld
