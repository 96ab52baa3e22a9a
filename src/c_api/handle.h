#pragma once

#include <filesystem>

#include "tensorweld/c_api.h"
#include "tensorweld/load.h"

namespace tensorweld {

/// The C function that makes an engine with `open`. Each library defines those that it has.
tensorweld_status open_for_c(const char* path, const tensorweld_options* options, tensorweld_engine** engine,
                             Engine (*open)(const std::filesystem::path&, const LoadOptions&));

}  // namespace tensorweld
