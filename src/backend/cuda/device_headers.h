#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backend/cuda/nvrtc.h"

namespace tensorweld::cuda {

/// The headers that kernels can include, named relative to src/. The build embeds them.
std::span<const Header> device_headers();

/// Those of `available` that a source includes, directly or not, whatever the conditions around the `#include`.
std::vector<Header> included_headers(std::string_view source, std::span<const Header> available = device_headers());

}  // namespace tensorweld::cuda
