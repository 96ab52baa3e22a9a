#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/parts.h"

namespace tensorweld {

/// `backend` is "auto", which TENSORWELD_BACKEND overrides unless a device is given, or a back end's name. `home` is
/// where the model's tensors are, if it has any. Throws UserError if what was asked for cannot be had.
Placement choose_placement(std::string_view backend, std::optional<Device> device, std::optional<Device> home = {});

}  // namespace tensorweld
