// Messages on standard error. TENSORWELD_LOG names the lowest level shown: debug, info, warning (the default) or off.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>

namespace tensorweld {

enum class Level : uint8_t { Debug, Info, Warning, Off };

bool log_enabled(Level level);
/// Writes one whole line, if its level is enabled.
void log_line(Level level, fmt::string_view format, fmt::format_args args);

template <class... Args>
void log_debug(fmt::format_string<Args...> format, Args&&... args) {
  log_line(Level::Debug, format, fmt::make_format_args(args...));
}

template <class... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(Level::Info, format, fmt::make_format_args(args...));
}

template <class... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(Level::Warning, format, fmt::make_format_args(args...));
}

}  // namespace tensorweld
