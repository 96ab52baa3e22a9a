#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace tensorweld {

/// What a file that could not be read as a model appears to be, and what to do about it, to follow the words "it is".
std::optional<std::string_view> recognize_file(std::span<const std::byte> contents);

}  // namespace tensorweld
