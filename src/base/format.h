#pragma once

#include <fmt/format.h>

#include <string>

namespace tensorweld {

std::string formatted_from(fmt::string_view format, fmt::format_args args);

/// `fmt::format`, compiled once. Inlined into every file, it would double the time of a build.
template <class... Args>
std::string formatted(fmt::format_string<Args...> format, Args&&... args) {
  return formatted_from(format, fmt::make_format_args(args...));
}

}  // namespace tensorweld
